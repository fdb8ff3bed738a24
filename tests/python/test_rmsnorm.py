"""The fused all-reduce and RMSNorm from Python, against fp64 arithmetic in one process."""

import itertools
import unittest

import switchyard
import torch
import torch.distributed as dist
from forked import on_ranks, same, strided
from fusion_checks import (
    EPS,
    TOLERANCES,
    close,
    finalized_experts,
    inputs,
    quantized_forms,
    reference,
)
from switchyard import fusion, vllm_adapter


class Fusion(unittest.TestCase):
    @on_ranks(1, 3)
    def test_types_shapes_and_forms(self, rank: int, size: int) -> None:
        shapes = ((0, 8), (1, 1), (33,), (2, 577), (2, 35, 1000))
        for dtype, shape, sharded, gemma in itertools.product(
            TOLERANCES, shapes, (False, True), (False, True)
        ):
            *terms, weight = inputs(size, shape, dtype)
            out, r = reference(terms, weight + gemma)
            x, residual = terms[rank].clone(), terms[-1]
            if sharded:
                own = fusion.own_rows(x.numel() // shape[-1], rank, size)
                residual, r = (whole.view(-1, shape[-1])[own] for whole in (residual, r))
            got = switchyard.all_reduce_rmsnorm(
                x, residual, weight, EPS, sharded=sharded, one_plus_weight=gemma
            )
            close(got[0], out)
            same(got[1], r.to(dtype))
            same(x, terms[rank])

    @on_ranks(2, backend="gloo")
    def test_views_no_residual_and_another_backend(self, rank: int, size: int) -> None:
        *terms, weight = inputs(size, (3, 5, 40), torch.float32)
        wide = torch.cat([terms[rank]] * 2, -1)[..., :40]
        turned = terms[rank].transpose(0, 1).contiguous().transpose(0, 1)
        for x in (wide, turned, strided(terms[rank])):
            close(
                switchyard.all_reduce_rmsnorm(x, None, strided(weight), EPS)[0],
                reference(terms[:-1], weight)[0],
            )
        repeated = terms[-1][:1, :1].expand(3, 5, 40)
        close(
            switchyard.all_reduce_rmsnorm(wide, repeated, weight, EPS)[0],
            reference([*terms[:-1], repeated], weight)[0],
        )

    def check_gradients(
        self, rank: int, size: int, compiled: bool, tokens: tuple[int, ...]
    ) -> None:
        for sharded in (False, True):

            def block(*tensors: torch.Tensor, sharded: bool = sharded) -> tuple[torch.Tensor, ...]:
                return switchyard.all_reduce_rmsnorm(
                    tensors[0],
                    tensors[1],
                    tensors[2],
                    EPS,
                    sharded=sharded,
                    one_plus_weight=sharded,
                )

            run = torch.compile(block, fullgraph=True, backend="aot_eager") if compiled else block
            for count in tokens:
                whole = [t.requires_grad_() for t in inputs(size, (count, 24), torch.float64)]
                out, r = reference(whole[:-1], whole[-1] + sharded)
                (out.sin().sum() + r.cos().sum()).backward()
                own = fusion.own_rows(count, rank, size) if sharded else slice(None)
                ours = [whole[rank], whole[-2][own], whole[-1]]
                ours = [tensor.detach().float().requires_grad_() for tensor in ours]
                out, r = run(*ours)
                (out.sin().sum() + r.cos().sum()).backward()
                expected = (whole[rank].grad, whole[-2].grad[own], whole[-1].grad)
                for tensor, gradient in zip(ours, expected, strict=True):
                    close(tensor.grad, gradient)

    @on_ranks(3)
    def test_gradients_are_those_of_one_process(self, rank: int, size: int) -> None:
        self.check_gradients(rank, size, False, (2, 7))

    @on_ranks(2)
    def test_it_compiles_whole(self, rank: int, size: int) -> None:
        self.check_gradients(rank, size, True, (5, 8))
        *terms, weight = inputs(size, (4, 16), torch.float32)
        group = dist.new_group()
        doubled = torch.compile(
            lambda x: 2 * switchyard.all_reduce_rmsnorm(x, terms[-1], weight, EPS, group)[0],
            fullgraph=True,
        )
        close(doubled(terms[rank]), 2 * reference(terms, weight)[0])

    @on_ranks(2)
    def test_calls_in_flight(self, rank: int, size: int) -> None:
        cases = [inputs(size, (count, 512), torch.bfloat16) for count in (300, 1, 40)]
        fusion.start_all_reduce_rmsnorm(cases[0][rank], None, cases[0][-1], EPS)  # dropped
        started = [
            fusion.start_all_reduce_rmsnorm(case[rank], case[-2], case[-1], EPS) for case in cases
        ]
        for pending, case in reversed(list(zip(started, cases, strict=True))):
            close(pending.wait()[0], reference(case[:-1], case[-1])[0])

    def test_a_split_adds_no_wave(self) -> None:
        self.assertEqual(fusion.split_tokens(10), 5)
        self.assertEqual(fusion.split_tokens(10, requests=[3, 7]), 3)
        # 200 tiles on 132 SMs take 2 waves, and so do their halves. 100 take one, and halves 2.
        self.assertEqual(fusion.split_tokens(200, column_tiles=[1], wave_tiles=132), 100)
        self.assertEqual(fusion.split_tokens(100, column_tiles=[1], wave_tiles=132), 100)

    @on_ranks(2)
    def test_vllms_calls(self, rank: int, size: int) -> None:
        *terms, weight = inputs(size, (6, 128), torch.bfloat16)
        out, r = reference(terms, weight)
        for pattern, apart in itertools.product((1, 2, 4), (False, True)):
            x, residual = terms[rank].clone(), terms[-1].clone()
            norm, fp8 = torch.empty_like(x), torch.empty_like(x, dtype=torch.float8_e4m3fn)
            vllm_adapter.fused_allreduce_norm(
                x, residual, weight, EPS, size, True, True, 1024, pattern,
                norm_out=norm if apart else None,
                quant_out=fp8 if pattern > 1 else None,
                scale_factor=torch.tensor(0.5) if pattern > 1 else None,
            )  # fmt: skip
            same(x if apart else residual, r.bfloat16())
            if pattern != 2:
                close(norm if apart else x, out)
            if pattern != 1:
                torch.testing.assert_close(fp8.double(), out * 2, rtol=0.07, atol=2**-9)
        with self.assertRaisesRegex(ValueError, "pattern 3"):
            vllm_adapter.fused_allreduce_norm(x, residual, weight, EPS, size, pattern_code=3)

    @on_ranks(2)
    def test_quantized_outputs_and_experts(self, rank: int, size: int) -> None:
        quantized_forms(rank, size, torch.device("cpu"))
        finalized_experts(rank, size, torch.device("cpu"))
        empty, weight = torch.ones(0, 32), torch.ones(32)
        for layout in ("rows", "columns", "swizzled"):
            fusion.all_reduce_rmsnorm_into(
                fusion.ExpertRows(empty, torch.ones(0, 2, dtype=torch.int32)), None, weight, EPS,
                quantized=fusion.Quantized.empty("mxfp8", empty.shape, "cpu", layout=layout),
            )  # fmt: skip

    @on_ranks(1)
    def test_bad_outputs_and_experts_are_named(self, rank: int, size: int) -> None:
        x, weight = torch.ones(4, 64), torch.ones(64)
        good = fusion.Quantized.empty("fp8_group", x.shape, "cpu", group_size=32)
        for error, words, change in (
            (ValueError, "format must be one of", {"format": "int8"}),
            (ValueError, "layout must be one of", {"layout": "8x4"}),
            (ValueError, "fp8_token has no layout", {"format": "fp8_token"}),
            (ValueError, "4 contiguous elements", {"format": "fp8_token", "group_size": 0}),
            (TypeError, "values of fp8_group must be", {"values": x}),
            (ValueError, r"values must have the shape \[4, 32\]", {"format": "nvfp4"}),
            (TypeError, "must be torch.uint8, not torch.float32", {"format": "mxfp8"}),
            (ValueError, r"shape \[4, 4\], not \[4, 2\]", {"group_size": 16}),
            (ValueError, "must have packed columns", {"layout": "columns"}),
            (ValueError, "must have packed rows", {"scales": torch.ones(2).expand(4, 2)}),
            (ValueError, "512 contiguous bytes", {"format": "mxfp8", "layout": "swizzled"}),
            (ValueError, "not 16, 32, 64 or 128", {"group_size": 40}),
            (ValueError, "no other format has one", {"global_scale": torch.ones(1)}),
            (ValueError, "scales is on meta", {"scales": good.scales.to("meta")}),
            (TypeError, "scales", {"scales": None}),
        ):
            with self.assertRaisesRegex(error, words):
                fusion.all_reduce_rmsnorm_into(
                    x, None, weight, EPS, quantized=good._replace(**change)
                )
        experts = fusion.ExpertRows(torch.ones(3, 64), torch.ones(4, 2, dtype=torch.int32))
        for error, words, change in (
            (TypeError, "indices must be torch.int32", {"indices": experts.indices.long()}),
            (ValueError, r"indices\[0\]\[0\] is 3", {"indices": experts.indices * 3}),
            (ValueError, r"\[any, hidden\]", {"rows": weight}),
            (ValueError, r"weights must have the shape \[4, 2\]", {"weights": x}),
            (TypeError, "shared must be torch.float32", {"shared": x.half()}),
            (ValueError, "scale cannot be 0", {"scale": 0.0}),
        ):
            with self.assertRaisesRegex(error, words):
                fusion.all_reduce_rmsnorm_into(experts._replace(**change), None, weight, EPS, out=x)
        with self.assertRaisesRegex(ValueError, "give out, quantized or both"):
            fusion.all_reduce_rmsnorm_into(x, None, weight, EPS)

    @on_ranks(2)
    def test_bad_input_is_named(self, rank: int, size: int) -> None:
        x, weight = torch.ones(4, 8), torch.ones(8)
        for error, words, arguments in (
            (ValueError, r"weight must have the shape \[8\]", (x, x, torch.ones(9), EPS)),
            (ValueError, r"residual must have the shape \[4, 8\]", (x, x[1:], weight, EPS)),
            (TypeError, "residual must be float32.* not .*64", (x, x.double(), weight, EPS)),
            (TypeError, "not torch.int32", (x.int(), None, weight.int(), EPS)),
            (ValueError, "eps", (x, x, weight, -1.0)),
            (ValueError, "weight is on meta", (x, x, weight.to("meta"), EPS)),
        ):
            with self.assertRaisesRegex(error, words):
                switchyard.all_reduce_rmsnorm(*arguments)
        with self.assertRaisesRegex(dist.DistBackendError, "ranks disagree"):
            switchyard.all_reduce_rmsnorm(x[rank:], None, weight, EPS)


if __name__ == "__main__":
    unittest.main()
