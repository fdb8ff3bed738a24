"""PyTorch's flight recorder."""

import json
import os
import unittest
import weakref
from typing import Any

import torch
import torch.distributed as dist
from forked import new_store, on_ranks
from torch._C._distributed_c10d import _dump_fr_trace_json


def start(rank: int, size: int) -> None:
    dist.init_process_group("switchyard", store=new_store("s"), rank=rank, world_size=size)


def trace() -> Any:
    return json.loads(_dump_fr_trace_json())


class FlightRecorder(unittest.TestCase):
    @on_ranks(3, backend=None)
    def test_it_has_each_groups_calls(self, rank: int, size: int) -> None:
        os.environ["TORCH_FR_BUFFER_SIZE"] = "20"
        start(rank, size)
        pair = dist.new_group([0, 2], group_desc="ends")
        dist.all_reduce(torch.ones(2, 3))
        if rank != 1:
            dist.broadcast(torch.ones(5, dtype=torch.int32), 2, pair)
        got = [
            (each["profiling_name"].split(":")[1], each["input_sizes"], each["process_group"][1])
            for each in trace()["entries"]
        ]
        expected = [("allreduce", [[2, 3]], "default_pg"), ("broadcast", [[5]], "ends")]
        self.assertEqual(got, expected[: 1 if rank == 1 else 2])
        if rank != 1:
            self.assertEqual(trace()["pg_config"][pair.group_name]["ranks"], "[0, 2]")
        world = weakref.ref(dist.group.WORLD)
        dist.destroy_process_group()
        self.assertIsNone(world())

    @on_ranks(2, backend=None)
    def test_the_call_that_failed_is_not_retired(self, rank: int, size: int) -> None:
        os.environ["TORCH_NCCL_TRACE_BUFFER_SIZE"] = "20"
        start(rank, size)
        dist.all_reduce(torch.ones(1))
        self.assertRaises(dist.DistBackendError, dist.all_reduce, torch.ones(2 + rank))
        self.assertEqual([each["retired"] for each in trace()["entries"]], [True, False])


if __name__ == "__main__":
    unittest.main()
