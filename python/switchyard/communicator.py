"""The Switchyard communicator behind a process group of any backend."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p

import torch
import torch.distributed as dist

from switchyard import capi, interrupt

_AllGather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
_init = capi.function(
    "sw_comm_init_from_callback", c_void_p, c_int, c_int, _AllGather, c_void_p, c_void_p
)
_destroy = capi.query("sw_comm_destroy", c_int, c_void_p)
_culprits = capi.function("sw_comm_culprits", c_void_p, c_void_p, c_int, c_void_p)
_error = capi.function("sw_comm_error", c_void_p)


class Communicator:
    """`handle` is a sw_comm, which stays valid as long as this object, even past its group."""

    def __init__(self, handle: int, rank: int, size: int, owner: object = None) -> None:
        self.handle = handle
        self.rank = rank
        self.size = size
        self._owner = owner
        self._gpu: torch.device | None = None
        self.close: Callable[[], object] = lambda: None  # frees one that is not borrowed, early

    def use_device(self, device: torch.device) -> None:
        """Get ready for calls on this device's tensors. The first use of a GPU is collective."""
        if device.type == "cpu" or device == self._gpu:
            return
        if device.type != "cuda":
            raise ValueError(f"Switchyard takes CPU and CUDA tensors, not {device}")
        with torch.cuda.device(device):
            # Setting a device is lazy; a call that needs its context makes that current.
            torch.cuda.current_stream().synchronize()
            capi.function("sw_comm_attach_gpu", c_void_p, c_void_p)(self.handle, None)
        self._gpu = device

    def check(self) -> None:
        """Raise the error that has ended the communicator, if one has."""
        _error(self.handle)


_made: weakref.WeakKeyDictionary[dist.ProcessGroup, Communicator] = weakref.WeakKeyDictionary()


def _borrow(group: dist.ProcessGroup) -> Communicator | None:
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL
        if type(backend).__name__ == "ProcessGroupSwitchyard":
            owner = backend.communicator()
            return Communicator(owner.handle, group.rank(), group.size(), owner)
    return None


def separate(group: dist.ProcessGroup | None = None) -> Communicator:
    """Collective. A new communicator of the group's ranks, whose calls keep no order with its."""
    return _make(checked(group))


def _make(group: dist.ProcessGroup) -> Communicator:
    def gather(mine: bytes) -> list[bytes]:
        parts = [b""] * group.size()
        dist.all_gather_object(parts, mine, group)
        return parts

    return from_all_gather(group.rank(), group.size(), gather)


def from_all_gather(
    rank: int, ranks: int, gather: Callable[[bytes], Sequence[bytes]]
) -> Communicator:
    """Collective. `gather` takes this rank's bytes, and gives every rank's."""
    errors: list[BaseException] = []

    def all_gather(_: int, mine: int, everyones: int, size: int) -> int:
        try:
            parts = gather(ctypes.string_at(mine, size))
        except BaseException as error:
            errors.append(error)
            return 1
        ctypes.memmove(everyones, b"".join(parts), size * len(parts))
        return 0

    handle = c_void_p()
    try:
        _init(byref(handle), rank, ranks, _AllGather(all_gather), None, None)
    finally:
        if errors:
            raise errors[0]
    assert handle.value
    interrupt.allow(handle.value)
    made = Communicator(handle.value, rank, ranks)
    made.close = finalizer = weakref.finalize(made, _destroy, handle.value)
    # At exit the library does what is needed, and other threads may still be in calls.
    finalizer.atexit = False
    return made


def checked(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"expected a process group that holds this rank, not {group!r}")
    return group


def of(group: dist.ProcessGroup | None = None) -> Communicator:
    """The communicator of `group`, or of the default group. For a backend other than ours, the
    first call is collective: it makes one through the group."""
    group = checked(group)
    found = _made.get(group)
    if found is None:
        found = _made[group] = _borrow(group) or _make(group)
    return found


def culprits(group: dist.ProcessGroup | None = None) -> list[int]:
    """The group's ranks that are known to have died, left or stalled, for `shrink_group`."""
    group = checked(group)
    comm = _made.get(group) or _borrow(group)
    if comm is None:
        raise ValueError(f"only Switchyard knows culprits, not {dist.get_backend(group)}")
    ranks, count = (c_int * comm.size)(), c_int()
    _culprits(comm.handle, ranks, comm.size, byref(count))
    return list(ranks[: count.value])
