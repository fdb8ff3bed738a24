"""The backend's CUDA tensors on the simulated driver. PyTorch's own CUDA code does not run here."""

import os
import unittest
from datetime import timedelta
from unittest import mock

import cuda_checks
import fusion_checks
import torch
import torch.distributed as dist
from forked import meet, new_store, on_ranks, same
from simulated_gpu import load, main, start

setUpModule = load


class Streams(unittest.TestCase):
    @on_ranks(3)
    def test_every_check(self, rank: int, size: int) -> None:
        device = start(rank)
        for check in cuda_checks.ON_OURS:
            check(rank, size, device)

    @on_ranks(2, backend="gloo")
    def test_a_window_through_another_backend(self, rank: int, size: int) -> None:
        cuda_checks.windows(rank, size, start(rank))

    @on_ranks(2, backend=None)
    def test_pytorchs_windows_map_peers_on_nvlink(self, rank: int, size: int) -> None:
        os.environ["SW_TRANSPORTS"] = "shm,nvlink"
        dist.init_process_group("switchyard", store=new_store("s"), rank=rank, world_size=size)
        cuda_checks.pytorchs_windows(rank, size, start(rank), mapped=True)

    @on_ranks(1, 3)
    def test_the_fused_call(self, rank: int, size: int) -> None:
        device = start(rank)
        for check in fusion_checks.ON_A_GPU:
            check(rank, size, device)

    @on_ranks(2)
    def test_suspending_frees_the_large_slots(self, rank: int, size: int) -> None:
        tensor = torch.ones(3).to(start(rank))
        with mock.patch.dict(os.environ, SW_GPU_STAGING="32M", SW_GPU_ON_DEMAND="0"):
            group = dist.new_group()
            dist.all_reduce(tensor, group=group)
        backend = group._get_backend(tensor.device)
        awake = backend.memory_stats()
        self.assertGreater(awake["suspend"], 16 << 20)
        self.assertEqual(awake["suspend"] + awake["persist"], awake["total"])
        backend.suspend()
        kept = awake["persist"]
        self.assertEqual(
            backend.memory_stats(), {"suspend": 0, "suspended": 1, "persist": kept, "total": kept}
        )
        backend.resume()
        self.assertEqual(backend.memory_stats(), awake)
        dist.all_reduce(tensor, group=group)
        same(tensor.cpu(), torch.full((3,), 4.0))

    @on_ranks(2)
    def test_a_mismatch_reaches_the_next_wait(self, rank: int, size: int) -> None:
        tensor = torch.ones(100 + rank).to(start(rank))
        with self.assertRaisesRegex(dist.DistBackendError, "100.*101|101.*100"):
            dist.all_reduce(tensor)
            dist.barrier()

    @on_ranks(3, backend=None)
    def test_a_group_that_is_bound_to_its_gpu_splits(self, rank: int, size: int) -> None:
        device, store = start(rank), new_store("bound")
        mock.patch.multiple(
            torch.accelerator,
            is_available=lambda: True,
            current_accelerator=lambda **_: device,
            device_count=lambda: size,
        ).start()
        dist.init_process_group("switchyard", None, None, size, rank, store, device_id=device)
        tensor = torch.tensor([10.0**rank]).to(device)
        if rank < 2:  # With a device_id, the first call need not involve every rank.
            (dist.recv if rank else dist.send)(tensor.clone(), 1 - rank)
        dist.new_group([0, 1])
        dist.all_reduce(tensor, group=dist.split_group(split_ranks=[[0, 2], [1]]))
        same(tensor.cpu(), torch.tensor([10.0 if rank == 1 else 101.0]))

    @on_ranks(3)
    def test_a_shrunk_group_keeps_its_gpu(self, rank: int, size: int) -> None:
        device = start(rank)
        tensor = torch.tensor([10.0**rank]).to(device)
        dist.broadcast(tensor.clone(), 0)
        dist.barrier()
        if rank != 1:
            dist.shrink_group([1])
            dist.all_reduce(tensor)
            same(tensor.cpu(), torch.tensor([101.0]))
        meet()

    @on_ranks(2)
    def test_a_calls_own_timeout_holds(self, rank: int, size: int) -> None:
        tensor, options = torch.ones(1).to(start(rank)), dist.AllreduceOptions()
        options.timeout = timedelta(hours=1)
        dist.group.WORLD.allreduce([tensor], options).wait()
        same(tensor.cpu(), torch.tensor([2.0]))
        meet()
        if rank == 0:
            dist.group.WORLD._get_backend(tensor.device).set_timeout(timedelta(hours=1))
            options.timeout = timedelta(milliseconds=200)
            with self.assertRaisesRegex(dist.DistBackendError, "timeout error.*rank 1.*200 ms"):
                dist.group.WORLD.allreduce([tensor], options).wait(timedelta(hours=1))
        meet()


if __name__ == "__main__":
    main()
