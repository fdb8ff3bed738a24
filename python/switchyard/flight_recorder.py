"""Has PyTorch 2.14 and 2.15 record our groups' calls in its flight recorder, if the user has given
that a size. Later releases do so by themselves, and earlier ones have no hook for it.

Recording takes a stack trace in every call, which costs more than a small all-reduce."""

import os
from typing import Any

import torch.distributed as dist
from torch._C import _distributed_c10d
from torch.distributed import distributed_c10d as c10d

from switchyard import communicator

_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")

# By group name. A hook keeps its group alive.
_hooks: dict[str, Any] = {}


def attach_to_new_groups() -> None:
    hook = getattr(_distributed_c10d, "FlightRecorderHook", None)
    size = next((os.environ[name] for name in _SIZES if os.environ.get(name)), "0")
    if not hook or hasattr(c10d, "_maybe_attach_flight_recorder") or int(size) <= 0:
        return
    register, unregister = c10d._register_process_group, c10d._unregister_process_group
    unregister_all = c10d._unregister_all_process_groups

    def attach(name: str, group: dist.ProcessGroup) -> None:
        register(name, group)
        if any(communicator.ours(group._get_backend(each)) for each in group._device_types):
            _hooks[name] = hook.attach(group)

    def detach(name: str) -> None:
        if name in _hooks:
            _hooks.pop(name).remove()
        unregister(name)

    def detach_all() -> None:
        while _hooks:
            _hooks.popitem()[1].remove()
        unregister_all()

    c10d._register_process_group, c10d._unregister_process_group = attach, detach
    c10d._unregister_all_process_groups = detach_all
