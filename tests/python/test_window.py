"""Windows as tensors."""

import os
import unittest
from datetime import timedelta

import cuda_checks
import torch
import torch.distributed as dist
from forked import meet, new_store, on_ranks, same, strided, values
from switchyard import Window
from torch._C._distributed_c10d import WaitSignalOptions, WindowAccessType
from torch.distributed.distributed_c10d import _new_window, _supports_window


class Windows(unittest.TestCase):
    def pass_around(self, rank: int, size: int) -> None:
        after, before = (rank + 1) % size, (rank - 1) % size
        with Window((2 + rank, 50_000), torch.bfloat16) as window:
            window.put(strided(values(rank, 50_000, torch.bfloat16)), after, signal=3, notify=False)
            window.put(values(rank + 9, 50_000, torch.bfloat16), after, 50_000, signal=3)
            window.wait(before, 1, signal=3)
            expected = torch.zeros_like(window.tensor)
            expected[0], expected[1] = values(before, 50_000), values(before + 9, 50_000)
            same(window.tensor, expected)
            self.assertEqual((window.count(before, 3), window.count(before)), (1, 0))
        same(window.tensor, expected)

    @on_ranks(1, 3)
    def test_puts_are_visible_with_their_signal(self, rank: int, size: int) -> None:
        self.pass_around(rank, size)

    @on_ranks(3, backend=None)
    def test_between_nodes_and_through_another_backend(self, rank: int, size: int) -> None:
        os.environ["SW_HOST_ID"] = str(rank)
        dist.init_process_group("gloo", store=new_store("s"), rank=rank, world_size=size)
        self.pass_around(rank, size)
        with Window(1) as window:
            self.assertIsNone(window.peer((rank + 1) % size))

    @on_ranks(2)
    def test_a_peers_tensor_takes_stores_and_outlives_all(self, rank: int, size: int) -> None:
        window = Window(5, torch.int32)
        theirs = window.peer(1 - rank)
        assert theirs is not None
        theirs.fill_(rank + 1)
        window.signal(1 - rank)
        window.wait(1 - rank, 1)
        same(window.tensor, torch.full((5,), 2 - rank, dtype=torch.int32))
        dist.destroy_process_group()
        window.close()
        meet()
        same(theirs, torch.full((5,), rank + 1, dtype=torch.int32))
        meet()

    @on_ranks(2)
    def test_bad_input_is_named_and_writes_nothing(self, rank: int, size: int) -> None:
        with Window(4 * rank, signals=2) as window:
            for text, call in {
                "window holds torch.float32": lambda: window.put(torch.ones(1).int(), 1),
                "sw_put_signal": lambda: window.put(torch.ones(2), 1, 3),
                "offset is -1": lambda: window.put(torch.ones(1), 1, -1),
                "rank is 4294967297": lambda: window.put(torch.ones(1), (1 << 32) + 1),
                "signal is 2": lambda: window.signal(1, 2),
            }.items():
                self.assertRaisesRegex(ValueError, text, call)
        same(window.tensor, torch.zeros(4 * rank))
        self.assertRaisesRegex(ValueError, "closed", window.signal, 0)
        window.close()


class PytorchsWindows(unittest.TestCase):
    @on_ranks(1, 3)
    def test_puts_signals_and_mappings(self, rank: int, size: int) -> None:
        self.assertTrue(_supports_window())
        cuda_checks.pytorchs_windows(rank, size, torch.device("cpu"), mapped=True)

    @on_ranks(2)
    def test_an_asynchronous_wait_ends_only_with_its_signal(self, rank: int, size: int) -> None:
        tensor = torch.zeros(3)
        window = _new_window(tensor)
        self.assertEqual(window.get_attr(1 - rank).access_type, WindowAccessType.SEPARATE)
        first, second = (window.wait_signal(1 - rank, True) for _ in range(2))
        self.assertRaisesRegex(dist.DistBackendError, "5 ms", first.wait, timedelta(seconds=0.005))
        meet()
        window.put(torch.tensor([rank + 1.0]), 1 - rank, 2, True).wait()
        first.wait()
        same(tensor, torch.tensor([0, 0, 2.0 - rank]))
        self.assertFalse(second.is_completed())
        window.tensor_deregister()
        self.assertRaisesRegex(ValueError, "no registered tensor", second.wait)

    @on_ranks(2)
    def test_a_blocking_wait_that_times_out_takes_no_signal(self, rank: int, size: int) -> None:
        window, options = _new_window(torch.zeros(1)), WaitSignalOptions()
        options.timeout = timedelta(milliseconds=5)
        with self.assertRaisesRegex(dist.DistBackendError, "5 ms"):
            window.wait_signal(1 - rank, False, options)
        meet()
        window.signal(1 - rank, False)
        options.timeout = timedelta(seconds=20)
        window.wait_signal(1 - rank, False, options)
        window.tensor_deregister()

    @on_ranks(2)
    def test_a_dropped_window_keeps_its_memory(self, rank: int, size: int) -> None:
        tensor = torch.zeros(1 << 20)
        window, storage = _new_window(tensor), tensor.untyped_storage()._weak_ref()
        del tensor, window
        self.assertFalse(torch.UntypedStorage._expired(storage))
        dist.destroy_process_group()
        self.assertTrue(torch.UntypedStorage._expired(storage))

    @on_ranks(2)
    def test_bad_input_is_named_and_writes_nothing(self, rank: int, size: int) -> None:
        tensor, window, one = torch.zeros(4), _new_window(), torch.ones(1)
        self.assertRaisesRegex(ValueError, "no registered tensor", window.signal, 0, False)
        self.assertRaisesRegex(ValueError, "contiguous", window.tensor_register, tensor[::2])
        window.tensor_register(tensor)
        for text, call in {
            "has a tensor already": lambda: window.tensor_register(tensor),
            "registered Float, but the source is Int": lambda: window.put(one.int(), 1, 0, False),
            "switchyard:put.*16": lambda: window.put(torch.ones(2), 1, 3, False),
            "offset is -1": lambda: window.put(one, 1, -1, False),
            "4294967297 is not a rank": lambda: window.put(one, (1 << 32) + 1, 0, False),
            "cannot map the tensor": lambda: window.map_remote_tensor(1 - rank),
        }.items():
            self.assertRaisesRegex((ValueError, TypeError), text, call)
        window.tensor_deregister()
        same(tensor, torch.zeros(4))


if __name__ == "__main__":
    unittest.main()
