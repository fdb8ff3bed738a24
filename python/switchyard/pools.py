"""PyTorch's memory pools, registered with a process group so that its calls need no staging copy.

    backend = dist.group.WORLD._get_backend(device)
    pool = torch.cuda.MemPool(backend.mem_allocator)
    backend.register_mem_pool(pool)
    with torch.cuda.use_mem_pool(pool):
        gradients = torch.empty(1 << 24, device=device)

These are the methods of PyTorch's NCCL backend, but no rank waits for another to call them, and
`symm` changes nothing. Segments that a pool gains later are registered by the group's next call, if
the pool has this allocator; with another, call `register_mem_pool` again. The group keeps a
registered pool alive, and so its segments.
"""

import functools
import threading
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import torch

from switchyard import capi, compiler

_register = capi.function(
    "sw_comm_register", c_void_p, c_void_p, c_size_t, c_void_p, call="switchyard:register_mem_pool"
)
_deregister = capi.function(
    "sw_comm_deregister", c_void_p, c_void_p, call="switchyard:deregister_mem_pool"
)
_gpu_of = capi.query("sw_comm_gpu", c_int, c_void_p)


@functools.cache
def allocator() -> Any:
    """The allocator of memory that peers can map, for torch.cuda.MemPool."""
    return torch._C._cuda_customAllocator(*compiler.binding().segment_functions)


class Pools:
    """One group's registered pools. A `comm` is the address of its sw_comm."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        # For each pool, the registrations of its segments, by their address and size.
        self._pools: dict[torch.cuda.MemPool, dict[tuple[int, int], c_void_p]] = {}
        self._own_pool: torch.cuda.MemPool | None = None

    def register(self, comm: int, pool: torch.cuda.MemPool) -> None:
        with self._lock:
            self._pools.setdefault(pool, {})
            self.catch_up(comm)

    def deregister(self, comm: int, pool: torch.cuda.MemPool) -> None:
        with self._lock:
            if pool not in self._pools:
                raise RuntimeError("switchyard:deregister_mem_pool: the pool is not registered")
            for registration in self._pools.pop(pool).values():
                _deregister(comm, registration)

    def catch_up(self, comm: int) -> None:
        """Register new segments. A group has no GPU before its first call with a CUDA tensor."""
        device = _gpu_of(comm)
        with self._lock:
            for pool, known in self._pools.items():
                for segment in pool.snapshot():
                    extent = segment["address"], segment["total_size"]
                    if segment["device"] == device and extent not in known:
                        registration = c_void_p()
                        _register(comm, *extent, byref(registration))
                        known[extent] = registration

    def allocate(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """A tensor in a registered pool of the group's own, as FSDP asks for."""
        with self._lock, torch.cuda.device(device):
            if self._own_pool is None:
                self._own_pool = torch.cuda.MemPool(allocator())
                self._pools[self._own_pool] = {}
            with torch.cuda.use_mem_pool(self._own_pool):
                return torch.empty(count, dtype=dtype, device=device)
