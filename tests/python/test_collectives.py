"""Every form of every collective, against what plain PyTorch computes from all ranks' inputs."""

import functools
import itertools
import unittest
from collections.abc import Callable, Iterator
from typing import Any

import switchyard
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from forked import on_ranks, same, strided, values
from torch.distributed import ReduceOp

INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


class Case:
    """One size of block, one memory layout and one way of waiting."""

    def __init__(self, rows: int, layout: Callable[[Any], Any], async_op: bool) -> None:
        self.rows, self.layout, self.async_op = rows, layout, async_op

    def block(self, source: int, target: int = 0, extra_rows: int = 0) -> torch.Tensor:
        return self.layout(values(100 * source + target, (self.rows + extra_rows, 3)))

    def blank(self, like: torch.Tensor) -> torch.Tensor:
        return self.layout(torch.full_like(like, -1))

    def run(self, collective: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        work = collective(*arguments, async_op=self.async_op, **options)
        if self.async_op:
            work.wait()


def cases() -> Iterator[Case]:
    # The largest blocks are past the size from which lists go unpacked.
    for case in itertools.product((0, 5, 12_000), (torch.clone, strided), (False, True)):
        yield Case(*case)


def total(tensors: Any) -> torch.Tensor:
    return functools.reduce(torch.add, tensors)


class Reductions(unittest.TestCase):
    @on_ranks(3)
    def test_every_dtype_with_every_operator(self, rank: int, size: int) -> None:
        for dtype in (*INTEGERS, torch.bool, *FLOATS, *FP8):
            wide = torch.float64 if dtype.is_floating_point else dtype
            operators = ARITHMETIC if dtype.is_floating_point else ARITHMETIC | BITWISE
            for op, combine in operators.items():
                inputs = [values(other, 257, dtype) for other in range(size)]
                expected = functools.reduce(combine, (tensor.to(wide) for tensor in inputs))
                dist.all_reduce(inputs[rank], op)
                same(inputs[rank].to(wide), expected)

    @on_ranks(2)
    def test_average_premultiplied_and_complex_sums(self, rank: int, size: int) -> None:
        for dtype in (*FLOATS, *FP8):
            inputs = [values(other, 99) for other in range(size)]
            mean, scaled = inputs[rank].to(dtype, copy=True), inputs[rank].to(dtype, copy=True)
            dist.all_reduce(mean, ReduceOp.AVG)
            same(mean.float(), total(inputs) / 2)
            dist.all_reduce(scaled, dist._make_nccl_premul_sum(0.5 * (rank + 1)))
            same(scaled.float(), inputs[0] / 2 + inputs[1])
        blocks = [values(10 * rank + other, 7, torch.complex64) for other in range(size)]
        output = torch.empty_like(blocks[0])
        dist.reduce_scatter(output, blocks)
        same(output, total(values(10 * other + rank, 7, torch.complex64) for other in range(size)))

    @on_ranks(1, 3)
    def test_all_reduce_and_reduce(self, rank: int, size: int) -> None:
        for case in cases():
            expected = total(case.block(other) for other in range(size))
            everywhere, at_root = case.block(rank), case.block(rank)
            case.run(dist.all_reduce, everywhere)
            same(everywhere, expected)
            case.run(dist.reduce, at_root, size - 1)
            same(at_root, expected if rank == size - 1 else case.block(rank))

    @on_ranks(3)
    def test_reduce_scatter(self, rank: int, size: int) -> None:
        for case, uneven in itertools.product(cases(), (0, 1)):
            blocks = [case.block(rank, other, uneven * other) for other in range(size)]
            expected = total(case.block(other, rank, uneven * rank) for other in range(size))
            output = case.blank(expected)
            case.run(dist.reduce_scatter, output, blocks)
            same(output, expected)
            if not uneven:
                output = case.blank(expected)
                case.run(dist.reduce_scatter_tensor, output, case.layout(torch.cat(blocks)))
                same(output, expected)
                case.run(dist.reduce_scatter, blocks[0], blocks)
                same(blocks[0], expected)

    @on_ranks(3)
    def test_sparse_sum(self, rank: int, size: int) -> None:
        dense = [values(other, (9, 2)) * (other > 0) for other in range(size)]
        tensor = dense[rank].to_sparse(1)
        dist.all_reduce(tensor)
        same(tensor.to_dense(), total(dense))


class Movements(unittest.TestCase):
    @on_ranks(1, 3)
    def test_broadcast_gather_and_scatter(self, rank: int, size: int) -> None:
        root = size - 1
        for case in cases():
            blocks = [case.block(other) for other in range(size)]
            tensor = case.block(rank)
            case.run(dist.broadcast, tensor, root)
            same(tensor, blocks[root])
            gathered = [case.blank(block) for block in blocks] if rank == root else None
            case.run(dist.gather, blocks[rank], gathered, root)
            same(gathered, blocks if rank == root else None)
            tensor = case.blank(tensor)
            case.run(dist.scatter, tensor, gathered, root)
            same(tensor, blocks[rank])
            if hasattr(dist, "gather_single"):
                whole = case.blank(torch.cat(blocks)) if rank == root else None
                case.run(dist.gather_single, blocks[rank], whole, dst=root)
                same(whole, torch.cat(blocks) if rank == root else None)

    @on_ranks(3)
    def test_all_gather(self, rank: int, size: int) -> None:
        for case, uneven in itertools.product(cases(), (0, 1)):
            blocks = [case.block(other, 0, uneven * other) for other in range(size)]
            outputs = [case.blank(block) for block in blocks]
            case.run(dist.all_gather, outputs, blocks[rank])
            same(outputs, blocks)
            if not uneven:
                whole = case.blank(torch.cat(blocks))
                own = whole[rank * case.rows : (rank + 1) * case.rows].copy_(blocks[rank])
                case.run(dist.all_gather_into_tensor, whole, own)
                same(whole, torch.cat(blocks))

    @on_ranks(3)
    def test_all_to_all(self, rank: int, size: int) -> None:
        for case, uneven in itertools.product(cases(), (0, 1)):
            sent = [case.block(rank, other, uneven * rank * other) for other in range(size)]
            expected = [case.block(other, rank, uneven * rank * other) for other in range(size)]
            outputs = [case.blank(block) for block in expected]
            case.run(dist.all_to_all, outputs, sent)
            same(outputs, expected)
            # Rank 0's blocks are all of one size, so it may leave its splits out.
            splits = [len(block) for block in sent] if uneven and rank else None
            whole = case.blank(torch.cat(expected))
            case.run(dist.all_to_all_single, whole, case.layout(torch.cat(sent)), splits, splits)
            same(whole, torch.cat(expected))
            case.run(dist.all_to_all, sent, sent)
            same(sent, expected)

    @on_ranks(2)
    def test_any_dtype_and_any_view_moves(self, rank: int, size: int) -> None:
        for dtype in (torch.bool, torch.uint16, torch.complex128, torch.float8_e4m3fnuz):
            outputs = [torch.empty(5, dtype=dtype) for _ in range(size)]
            dist.all_gather(outputs, values(rank, 5, dtype))
            for other in range(size):
                same(outputs[other].view(torch.uint8), values(other, 5, dtype).view(torch.uint8))
        transposed = values(rank, (4, 6)).t() if rank else values(0, (4, 6)).t().contiguous()
        dist.all_reduce(transposed)
        same(transposed, (values(0, (4, 6)) + values(1, (4, 6))).t())
        leaf = strided(values(rank, 5)).requires_grad_()
        dist.broadcast(leaf, 1)
        same(leaf.detach(), values(1, 5))
        with torch.inference_mode():
            frozen = strided(values(rank, 5))
            work = dist.broadcast(frozen, 1, async_op=True)
        work.wait()
        same(frozen, values(1, 5))

    @on_ranks(3)
    def test_objects(self, rank: int, size: int) -> None:
        everyones: list[Any] = [None] * size
        dist.all_gather_object(everyones, {"rank": "x" * rank})
        self.assertEqual(everyones, [{"rank": "x" * other} for other in range(size)])
        objects: list[Any] = [rank, str(rank)]
        dist.broadcast_object_list(objects, 2)
        self.assertEqual(objects, [2, "2"])
        own: list[Any] = [None]
        dist.scatter_object_list(own, everyones if rank == 1 else None, 1)
        self.assertEqual(own, [{"rank": "x" * rank}])

    @on_ranks(2)
    def test_shared_memory_tensors(self, rank: int, size: int) -> None:
        source, output = switchyard.zeros((1 << 16, 3)), switchyard.zeros((size << 16, 3))
        same(source, torch.zeros(1 << 16, 3))
        dist.all_gather_into_tensor(output, source.copy_(values(rank, source.shape)))
        same(output, torch.cat([values(other, source.shape) for other in range(size)]))


class Coalesced(unittest.TestCase):
    @on_ranks(3)
    def test_all_reduce_and_all_gather_of_several(self, rank: int, size: int) -> None:
        def tensors_of(other: int) -> list[torch.Tensor]:
            return [strided(values(other + n, n)) for n in (3, 0, 5, 20_000, 7, 1)]

        everyones = [tensors_of(other) for other in range(size)]
        sums = tensors_of(rank)
        dist.all_reduce_coalesced(sums)
        same(sums, [total(column) for column in zip(*everyones, strict=True)])
        outputs = [tensors_of(9) for _ in range(size)]
        dist.all_gather_coalesced(outputs, everyones[rank])
        same(outputs, everyones)

    @on_ranks(2)
    def test_coalescing_manager(self, rank: int, size: int) -> None:
        for device in (None, torch.device("cpu")):
            outputs = [torch.empty(2 * n) for n in (2, 3)]
            with dist._coalescing_manager(device=device, async_ops=True) as manager:
                for output in outputs:
                    dist.all_gather_into_tensor(output, values(rank, len(output) // 2))
            same(manager.works[0].get_future().wait(), outputs)
            manager.wait()
            same(outputs, [torch.cat([values(0, n), values(1, n)]) for n in (2, 3)])

    @on_ranks(2)
    def test_functional_collectives(self, rank: int, size: int) -> None:
        inputs, world = [values(other, (4, 3)) for other in range(size)], dist.group.WORLD
        own = inputs[rank]
        same(functional.all_reduce(own, "avg", world).wait(), total(inputs) / 2)
        same(functional.all_gather_tensor(own, 0, world).wait(), torch.cat(inputs))
        scattered = functional.reduce_scatter_tensor(own, "sum", 0, world)
        same(scattered.wait(), total(inputs).chunk(2)[rank])
        exchanged = functional.all_to_all_single(own, None, None, world)
        same(exchanged.wait(), torch.cat([tensor.chunk(2)[rank] for tensor in inputs]))


class BadInput(unittest.TestCase):
    @on_ranks(2)
    def test_is_named_and_leaves_the_group_usable(self, rank: int, size: int) -> None:
        four, six = torch.zeros(4), torch.zeros(6)
        calls: dict[str, Callable[[], object]] = {
            "should have 8 elements": lambda: dist.all_gather_into_tensor(six, four),
            "should have 12 elements": lambda: dist.reduce_scatter_tensor(six, four),
            "dtype Float and another Int": lambda: dist.all_gather_into_tensor(six.int(), four),
            "list of 2 tensors": lambda: dist.all_gather([four], four),
            "do not share 4 rows": lambda: dist.all_to_all_single(six, four, [3, 3], [1, 2]),
            "3 rows cannot be shared": lambda: dist.all_to_all_single(six[:3], four[:3]),
            "takes integer types": lambda: dist.all_reduce(four, ReduceOp.BXOR),
            "cannot average": lambda: dist.all_reduce(four.bool(), ReduceOp.AVG),
            "cannot reduce tensors of dtype": lambda: dist.all_reduce(four.to(torch.uint16)),
            "overlap": lambda: dist.all_gather_into_tensor(four, four[1:3]),
            "root": lambda: dist.group.WORLD.broadcast(four, 2),
            "tag -1": lambda: dist.send(four, 1 - rank, tag=-1),
        }
        for text, call in calls.items():
            with self.assertRaisesRegex((ValueError, TypeError), text):
                call()
        ones = torch.ones(3)
        dist.all_reduce(ones)
        same(ones, torch.full((3,), 2.0))


if __name__ == "__main__":
    unittest.main()
