"""What `switchyard run` changes in PyTorch: groups that ask for Gloo get our backend, and a rank of
any backend reports the calls that we have served.

Such a group keeps the name "gloo", since programs choose their device by it.
"""

import functools
import inspect
from ctypes import c_int
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from switchyard import capi
from switchyard.plugin import BACKEND, DEVICES


def _is_custom(name: str) -> bool:
    """PyTorch gives one type to all backends but its first few, and a group holds one of a type."""
    custom = dist.ProcessGroup.BackendType.CUSTOM
    return bool(dist.Backend.backend_type_map.get(name, custom) == custom)


def _without_gloo(asked: dict[str, str]) -> dict[str, str]:
    """Both give each device's backend."""
    if any(name != BACKEND and _is_custom(name) for name in asked.values()):
        return asked
    return {
        device: BACKEND if name == dist.Backend.GLOO and device in DEVICES else name
        for device, name in asked.items()
    }


def _make_in_place_of_gloo(make: Any, arguments: dict[str, Any]) -> Any:
    asked, device = arguments["backend"], arguments.get("device_id")
    config = c10d.BackendConfig(asked)
    backends = _without_gloo(config.get_device_backend_map())
    # Our backend has no reconfigure().
    if backends == config.get_device_backend_map() or arguments.get("enable_reconfigure"):
        return make(**arguments)
    changed: dict[str, Any] = {"backend": ",".join(map(":".join, backends.items()))}
    # Every group inherits the default group's GPU, and would take memory on it at once. Those that
    # ask for Gloo mostly never use it.
    defers_gpu = device and device.index is not None and asked == dist.Backend.GLOO
    if defers_gpu:
        changed["device_id"] = None
    group, store = make(**arguments | changed)
    if isinstance(group, dist.ProcessGroup):
        if defers_gpu:
            group.bound_device_id = device
        if set(backends.values()) == {BACKEND}:
            group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        c10d._world.pg_map[group] = (asked, store)
        c10d._world.pg_backend_config[group] = str(config)
    return group, store


def install() -> None:
    """Wraps the function through which init_process_group and new_group make every group."""
    make = c10d._new_process_group_helper

    @functools.wraps(make)
    def make_group(*positional: Any, **named: Any) -> Any:
        arguments = dict(inspect.signature(make).bind(*positional, **named).arguments)
        if capi.setting("SW_REPLACE_GLOO") == "1":
            group, store = _make_in_place_of_gloo(make, arguments)
        else:
            group, store = make(**arguments)
        # With the MPI backend, only the group knows the rank.
        if not arguments["global_ranks_in_group"] and capi.setting("SW_REPORT_CALLS") == "1":
            capi.function("sw_report_calls", c_int)(group.rank())
        return group, store

    c10d._new_process_group_helper = make_group
