"""switchyard.moe on CPU tensors, and the example layer that is built on it."""

import os
import unittest
from pathlib import Path

import moe_checks
import torch
import torch.distributed as dist
from forked import new_store, on_ranks, same
from launching import EXAMPLES, TRAINERS, torchrun
from moe_checks import gradient_step
from moe_reference import Batch, expert_function
from switchyard.moe import Dispatcher

CPU = torch.device("cpu")


class Gradients(unittest.TestCase):
    @on_ranks(1, 5, backend="gloo")
    def test_on_one_node(self, rank: int, size: int) -> None:
        moe_checks.gradients(rank, size, CPU)

    @on_ranks(4, backend=None)
    def test_on_two_nodes_with_a_changing_placement(self, rank: int, size: int) -> None:
        os.environ["SW_HOST_ID"] = str(rank // 2)
        dist.init_process_group("gloo", store=new_store("s"), rank=rank, world_size=size)
        dispatcher = Dispatcher(4)
        for count, held in ((9, [[], [3, 0], [1, 0], [2]]), (200, [[0, 1, 2, 3], [], [], [2]])):
            dispatcher.place(held)
            self.assertEqual(dispatcher.experts, held[rank])
            batch = Batch(0, [count, 0, 5, 0], experts=4, dtype=torch.float32)
            gradient_step(dispatcher, batch, CPU, 8)

    @on_ranks(2, backend="gloo")
    def test_layers_that_outgrow_the_buffers(self, rank: int, size: int) -> None:
        """Only rank 0 asks for a gradient, and an expert works in place."""
        dispatcher, loss, leaves = Dispatcher(12), torch.zeros(()), []
        for count in (10, 200, 700):
            x, ids, weights = Batch(0, [count] * 2, dtype=torch.float32).inputs(rank, CPU)
            rows, route = dispatcher.dispatch(x.requires_grad_(rank == 0), ids, weights)
            loss += dispatcher.combine(rows.mul_(3), route).sum()
            leaves.append((x, 3 * (weights * (ids >= 0)).sum(1, keepdim=True).expand_as(x)))
        loss.backward()
        for x, expected in leaves:
            same(x.grad, None if rank else expected)

    @on_ranks(2, backend="gloo")
    def test_a_rank_whose_outputs_ignore_its_rows(self, rank: int, size: int) -> None:
        dispatcher, batch = Dispatcher(1), Batch(0, [3, 3], experts=1, choose=torch.zeros_like)
        x, ids, weights = batch.inputs(rank, CPU)
        rows, route = dispatcher.dispatch(x.requires_grad_(), ids, weights)
        dispatcher.combine(rows.new_empty(rows.shape) if rank else rows, route).sum().backward()
        same(x.grad, weights.sum(1, keepdim=True).expand_as(x).to(x.dtype))


class Forward(unittest.TestCase):
    @on_ranks(3, backend="gloo")
    def test_rows_are_grouped_and_padded(self, rank: int, size: int) -> None:
        dispatcher, batch = Dispatcher(12), Batch(0, [300, 0, 41], hidden=515)
        rows, route = dispatcher.dispatch(*batch.inputs(rank, CPU), alignment=32)
        self.assertFalse(rows.requires_grad)
        groups = rows.tensor_split(route.offsets[1:-1])
        for expert, count, group in zip(dispatcher.experts, route.counts, groups, strict=True):
            same(group[:count], batch.x[batch.tokens_of(expert)])
            self.assertTrue(len(group) - count < 32 and not group[count:].any())
        outputs = torch.cat(list(map(expert_function, dispatcher.experts, groups)))
        same(dispatcher.combine(outputs, route), batch.mixture(rank))

    @on_ranks(2, backend="gloo")
    def test_bad_input_on_one_rank_is_named_on_all(self, rank: int, size: int) -> None:
        dispatcher = Dispatcher(12)
        x, ids, weights = Batch(0, [4, 4]).inputs(rank, CPU)
        rows, route = dispatcher.dispatch(x, ids, weights)
        for text, call in {
            r"calls Dispatcher\(3\)": lambda: Dispatcher(2 + rank),
            "names expert": lambda: dispatcher.dispatch(x, ids + 99 * rank, weights),
            "weights has the shape": lambda: dispatcher.dispatch(x, ids, weights[rank:]),
            "rows has the shape": lambda: dispatcher.combine(rows[rank:], route),
            "no rank holds expert 0": lambda: dispatcher.place([range(rank, 12), []]),
            "calls place": lambda: dispatcher.place([range(12), [rank]]),
        }.items():
            self.assertRaisesRegex(ValueError, f"rank 1.*{text}", call)
        self.assertEqual(dispatcher.combine(rows, route).shape, x.shape)
        dispatcher.close()
        self.assertRaisesRegex(ValueError, "destroyed", dispatcher.combine, rows, route)


class Example(unittest.TestCase):
    def test_the_layer_matches_that_of_transformers(self) -> None:
        output = torchrun(3, EXAMPLES / "expert_parallel.py")
        self.assertIn("outputs and gradients equal those of transformers", output)

    @unittest.skipUnless((TRAINERS / "complete").exists(), "scripts/test installs accelerate")
    def test_transformers_runs_its_models_on_it(self) -> None:
        env = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{TRAINERS}"}
        output = torchrun(4, Path(__file__).with_name("transformers_ep.py"), env=env)
        self.assertIn("logits and gradients agree", output)


if __name__ == "__main__":
    unittest.main()
