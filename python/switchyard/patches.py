"""Corrects what PyTorch does around our backend, where its interface has no hook. Groups of other
backends behave as before."""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from switchyard import communicator, compiler, flight_recorder, futures

_LAZY_KEYS = ("Conjugate", "Negative", "ZeroTensor")


def _is_for_us(arguments: tuple[Any, ...]) -> bool:
    boxed = next(each for each in arguments if isinstance(each, torch.ScriptObject))
    first = next(
        each for each in torch.utils._pytree.tree_leaves(arguments) if torch.is_tensor(each)
    )
    group, device = dist.ProcessGroup.unbox(boxed), torch.device(first.device.type)
    return device in group._device_types and bool(communicator.ours(group._get_backend(device)))


def _pass_lazy_tensors(library: torch.library.Library, operator: Any, key: str) -> None:
    """c10d's operators do not declare what they write to. So PyTorch would hand the backend a copy
    of a lazily negated, conjugated or zero tensor, and the result would be lost with that copy."""
    usual = torch.library.get_kernel(operator, key)

    def kernel(keys: Any, *arguments: Any, **named: Any) -> Any:
        if not _is_for_us(arguments):
            return usual.call_boxed(keys, *arguments, **named)
        rest = keys.remove(getattr(torch._C.DispatchKey, key))
        return operator.redispatch(rest, *arguments, **named)

    library.impl(operator, kernel, key, with_keyset=True)


def _correct_shrunk_groups() -> None:
    """shrink_group registers any backend as Gloo or NCCL, to which DDP then casts it, and for one
    device only. It also takes the group's ranks that were excluded for global ones, and leaves the
    default group with its old numbers."""
    finalize = c10d._finalize_shrunk_group

    def finalize_ours(*arguments: Any, **named: Any) -> dist.ProcessGroup:
        if not any(map(communicator.ours, arguments)):
            return finalize(*arguments, **named)
        info, excluded, backend = arguments[:3]  # later releases pass more
        ranks = dist.get_process_group_ranks(info["process_group"])
        remaining = [rank for index, rank in enumerate(ranks) if index not in excluded]
        group, kind = finalize(*arguments, **named), dist.ProcessGroup.BackendType.CUSTOM
        for device in ("cpu", "cuda"):
            group._register_backend(torch.device(device), kind, backend)
        group._set_default_backend(kind)
        numbers = range(len(remaining)) if info["is_default_group"] else remaining
        c10d._world.pg_group_ranks[group] = {rank: index for index, rank in enumerate(numbers)}
        return group

    c10d._finalize_shrunk_group = finalize_ours


@functools.cache  # which also keeps the library, and so its kernels
def apply() -> torch.library.Library:
    futures.track(compiler.binding())
    flight_recorder.attach_to_new_groups()
    if hasattr(c10d, "_finalize_shrunk_group"):
        _correct_shrunk_groups()
    library = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::"):
            operator = getattr(torch.ops.c10d, name.removeprefix("c10d::")).default
            for key in _LAZY_KEYS if "ProcessGroup" in str(operator._schema) else ():
                _pass_lazy_tensors(library, operator, key)
    return library
