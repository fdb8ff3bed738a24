"""torch.ops.switchyard on CPU tensors. cuda_checks.py has them on CUDA tensors."""

import itertools
import os
import signal
import threading
import unittest
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import switchyard.ops  # noqa: F401, for the operators
import torch
import torch.distributed as dist
from forked import meet, new_store, on_ranks, same, strided, values
from fusion_checks import EPS, close, inputs, reference
from switchyard import abi
from torch import Tensor

ops = torch.ops.switchyard


def world() -> str:
    return str(dist.group.WORLD.group_name)


def every_call(name: str) -> list[Callable[[], object]]:
    x, residual, weight = torch.ones(2, 4), torch.ones(2, 4), torch.ones(4)
    return [
        lambda: ops.all_reduce(x, name),
        lambda: ops.all_reduce_(x, name),
        lambda: ops.all_gather(x, name),
        lambda: ops.reduce_scatter(x, name),
        lambda: ops.all_reduce_rmsnorm(x, residual, weight, EPS, name, 0),
        lambda: ops.all_reduce_rmsnorm_(x, residual, weight, EPS, name, 0),
    ]


def check_collectives(rank: int, size: int, shape: tuple[int, ...], dtype: Any, lay: Any) -> None:
    everyones = [values(other, shape, dtype) for other in range(size)]
    total, x = torch.stack(everyones).sum(0).to(dtype), lay(everyones[rank])
    same(ops.all_reduce(x, world()), total)
    same(ops.all_gather(x, world()), torch.cat(everyones))
    same(ops.reduce_scatter(x, world()), total.tensor_split(size)[rank])
    same(x, everyones[rank])
    ops.all_reduce_(x, world())
    same(x, total)


def check_fused(rank: int, size: int) -> None:
    forms = (
        (torch.bfloat16, torch.bfloat16, torch.clone, 0),
        (torch.float32, torch.float32, torch.clone, abi.RMSNORM_ONE_PLUS_WEIGHT),
        (torch.float16, torch.float32, torch.clone, 0),
        (torch.bfloat16, torch.bfloat16, lambda rows: rows.repeat(1, 2)[:, :100], 0),
    )
    for dtype, weight_type, lay, flags in forms:
        *terms, weight = inputs(size, (3, 100), dtype)
        out, r = reference(terms, weight + bool(flags))
        x, residual = lay(terms[rank]), lay(terms[-1])
        rest = (weight.to(weight_type), EPS, world(), flags)
        results = ops.all_reduce_rmsnorm(x, residual, *rest)
        first_layer = ops.all_reduce_rmsnorm(x, None, *rest)
        ops.all_reduce_rmsnorm_(x, residual, *rest)
        for norm, new_residual in (results, (x, residual)):
            close(norm, out)
            same(new_residual, r.to(dtype))
        close(first_layer[0], reference(terms[:-1], weight + bool(flags))[0])


class Results(unittest.TestCase):
    @on_ranks(1, 3)
    def test_collectives(self, rank: int, size: int) -> None:
        shapes = ((0,), (size,), (2 * size, 5000))
        dtypes = (torch.bfloat16, torch.int64, torch.bool, torch.complex64)
        # Ranks need not agree on the layout.
        for case in itertools.product(
            shapes, dtypes, (torch.clone, (strided, torch.clone)[rank % 2])
        ):
            check_collectives(rank, size, *case)
        same(ops.all_gather(torch.tensor(rank), world()), torch.arange(size))
        same(ops.all_reduce(torch.tensor([1j]).conj(), world()), torch.tensor([-1j * size]))
        check_fused(rank, size)

    @on_ranks(2, backend="gloo")
    def test_only_the_fused_call_takes_another_backend(self, rank: int, size: int) -> None:
        for call in every_call(world())[:4]:
            self.assertRaisesRegex(ValueError, "is not switchyard; make a group", call)
        check_fused(rank, size)

    @on_ranks(2, backend=None)
    def test_a_backend_that_pytorch_wraps(self, rank: int, size: int) -> None:
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        dist.init_process_group("switchyard", store=new_store("s"), rank=rank, world_size=size)
        check_collectives(rank, size, (4, 3), torch.float32, torch.clone)
        check_fused(rank, size)

    @on_ranks(2)
    def test_a_call_follows_asynchronous_ones(self, rank: int, size: int) -> None:
        for lay in (torch.clone, strided) * 10:
            large, small = lay(torch.ones(200_000)), torch.ones(3)
            dist.all_reduce(large, async_op=True).get_future()
            ops.all_reduce_(small, world())
            same([large, small], [torch.full((200_000,), 2.0), torch.full((3,), 2.0)])

    @on_ranks(2)
    def test_one_graph_holds_them_all(self, rank: int, size: int) -> None:
        name = world()

        def layer(x: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
            x = ops.all_gather(ops.reduce_scatter(ops.all_reduce(x + 1, name), name), name)
            ops.all_reduce_(x, name)
            out, residual = ops.all_reduce_rmsnorm(x, None, weight, EPS, name, 0)
            ops.all_reduce_rmsnorm_(x, residual, weight, EPS, name, 0)
            return out, x, residual

        compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
        for tokens in (4, 6):
            *terms, _, weight = inputs(size, (tokens, 16), torch.float32)
            total = (torch.stack(terms) + 1).sum(0) * size**3
            expected = reference([total], weight)[0], *reference([total, total], weight)
            for actual, wanted in zip(compiled(terms[rank], weight), expected, strict=True):
                close(actual, wanted)


class Errors(unittest.TestCase):
    @on_ranks(2)
    def test_bad_arguments_leave_the_group_as_it_was(self, rank: int, size: int) -> None:
        x, freed, name = torch.ones(3, 4), torch.ones(4), world()
        freed.untyped_storage().resize_(0)
        for op in (ops.all_reduce, ops.all_reduce_, ops.all_gather, ops.reduce_scatter):
            self.assertRaisesRegex(ValueError, "has no memory", op, freed, name)
            needy = torch.ones(2, requires_grad=True)
            self.assertRaisesRegex(ValueError, "has no gradients", op, needy, name)
            self.assertRaisesRegex(RuntimeError, "unheard-of", op, x, "unheard-of")
        self.assertRaisesRegex(ValueError, "shared equally among 2", ops.reduce_scatter, x, name)
        with self.assertRaisesRegex(TypeError, "cannot reduce tensors of dtype"):
            ops.all_reduce_(torch.empty(1, dtype=torch.uint16), name)
        for op in (ops.all_reduce_rmsnorm, ops.all_reduce_rmsnorm_):
            with self.assertRaisesRegex(ValueError, r"weight must have the shape \[4\]"):
                op(x, x.clone(), torch.ones(3), EPS, name, 0)
            with self.assertRaisesRegex(ValueError, "storage was resized"):
                op(x, x.clone(), freed, EPS, name, 0)
            with self.assertRaisesRegex(TypeError, "x must be float32"):
                op(x.double(), x.double(), x[0].double(), EPS, name, 0)
        same(ops.all_reduce(x, name), 2 * x)

    @on_ranks(1)
    def test_autograd_learns_of_a_result_in_place(self, rank: int, size: int) -> None:
        x = torch.ones(2)
        loss = (torch.ones(2, requires_grad=True) * x).sum()
        ops.all_reduce_(x, world())
        self.assertRaisesRegex(RuntimeError, "modified by an inplace operation", loss.backward)

    @on_ranks(2)
    def test_a_timeout_and_ctrl_c_end_each_wait(self, rank: int, size: int) -> None:
        for index in range(len(every_call(""))):
            timed, interrupted = dist.new_group(), dist.new_group()
            meet()
            if rank == 0:
                timed._get_backend(torch.device("cpu")).set_timeout(timedelta(milliseconds=100))
                with self.assertRaisesRegex(dist.DistBackendError, "timeout error.*rank 1"):
                    every_call(timed.group_name)[index]()
                with self.assertRaises(KeyboardInterrupt):
                    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                    every_call(interrupted.group_name)[index]()
            meet()


if __name__ == "__main__":
    unittest.main()
