"""Memory pools of the backend on the simulated driver, with a stand-in for torch.cuda.MemPool.

SW_COPY_ENGINES is set, so an all-gather launches no kernel exactly if its input is registered.
"""

import ctypes
import unittest

import torch
import torch.distributed as dist
from forked import on_ranks, same, values
from simulated_gpu import DRIVER, load, main, start

setUpModule = load
COUNT = 1000


class Counts(ctypes.Structure):
    """gpusim_counts, of perf/gpusim_counts.h."""

    _fields_ = (
        ("traffic", ctypes.c_uint64 * 40),
        ("launches", ctypes.c_uint64),
        ("rest", ctypes.c_uint64 * 2),
    )


def launches_to_gather(part: torch.Tensor, rank: int, size: int) -> int:
    driver, counts = ctypes.CDLL(str(DRIVER)), Counts()
    whole = torch.zeros(size * COUNT).to(part.device)
    part.copy_(values(rank, COUNT))
    dist.all_gather_into_tensor(whole, part)
    same(whole.cpu(), torch.cat([values(other, COUNT) for other in range(size)]))

    name = torch.zeros(4, dtype=torch.int64)
    address = ctypes.c_void_p(name.data_ptr())
    assert rank or not driver.gpusim_count_begin(address, rank, size)
    dist.broadcast(name, 0)
    assert not rank or not driver.gpusim_count_begin(address, rank, size)
    dist.all_gather_into_tensor(whole, part)
    assert not driver.gpusim_count_end(ctypes.byref(counts))
    return int(counts.launches)


class Pools(unittest.TestCase):
    @on_ranks(2)
    def test_segments_are_registered_as_they_come(self, rank: int, size: int) -> None:
        device = start(rank)
        backend = dist.group.WORLD._get_backend(device)
        pool = torch.cuda.MemPool(backend.mem_allocator)
        with torch.cuda.use_mem_pool(pool):
            early = torch.empty(COUNT, dtype=torch.float32, device=device)
        backend.register_mem_pool(pool, symm=True)  # The group has no GPU yet.
        self.assertEqual(launches_to_gather(early, rank, size), 0)
        with torch.cuda.use_mem_pool(pool):
            late = torch.empty(COUNT, dtype=torch.float32, device=device)
        self.assertEqual(launches_to_gather(late, rank, size), 0)

        backend.deregister_mem_pool(pool)
        self.assertEqual(launches_to_gather(late, rank, size), 1)
        with self.assertRaisesRegex(RuntimeError, "not registered"):
            backend.deregister_mem_pool(pool)
        pool.release()

    @on_ranks(2)
    def test_the_group_allocates_for_fsdp(self, rank: int, size: int) -> None:
        device = start(rank)
        backend = dist.group.WORLD._get_backend(device)
        self.assertTrue(backend.supports_tensor_alloc(device))
        part = backend.allocate_tensor(COUNT, dtype=torch.float32, device=device)
        self.assertEqual(launches_to_gather(part, rank, size), 0)


if __name__ == "__main__":
    main()
