"""FlashInfer's patterns, with tensors shaped as its callers shape them, decoded here."""

import unittest
from typing import Any

import torch
from forked import on_ranks, same, values
from fusion_checks import EPS, close, inputs, reference
from switchyard.vllm_adapter import Workspace, allreduce_fusion
from torch import Tensor

TOKENS, HIDDEN = SHAPE = 5, 128
BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])


def unswizzled(scales: Tensor) -> Tensor:
    """Of at most 32 tokens. A tile has 4 groups, and 16 bytes from token to token."""
    return scales.view(-1, 32, 16)[:, :TOKENS, :4].transpose(0, 1).flatten(1)


def scaled(codes: Tensor, scales: Tensor) -> Tensor:
    return (codes.double().view(TOKENS, scales.shape[1], -1) * scales[..., None]).view(SHAPE)


def power(exponents: Tensor) -> Tensor:
    return 2.0 ** (exponents.double() - 127)


def quantized_cases() -> list[tuple[tuple[int, int], dict[str, Any], Any]]:
    """The patterns without and with the norm, their arguments, and what gives back the norm."""
    fp8, fp4 = torch.empty(SHAPE, dtype=FP8), torch.empty(TOKENS, HIDDEN // 2, dtype=torch.uint8)
    floats, tiles = torch.empty(TOKENS, 1), torch.empty(128 * 8, dtype=torch.uint8)
    packed = torch.empty(1, 8, dtype=torch.int32)  # a token's groups in one word, aligned for TMA
    linear = torch.empty(TOKENS * 4, dtype=torch.uint8)

    def nvfp4() -> Tensor:
        codes = E2M1[torch.stack([fp4 & 15, fp4 >> 4], -1).long()]
        return scaled(codes, unswizzled(tiles).view(FP8).double() / 32)

    return [
        ((2, 4), {"quant_out": fp8, "scale_factor": 0.5}, lambda: fp8.double() * 0.5),
        ((3, 5), {"quant_out": fp4, "scale_out": tiles, "scale_factor": torch.tensor(32.0)}, nvfp4),
        (
            (8, 9),
            {"quant_out": fp8, "scale_out": packed.T[:TOKENS], "block_quant_group_size": 32},
            lambda: scaled(fp8, power(packed.view(torch.uint8).view(8, 4)[:TOKENS])),
        ),
        ((10, 11), {"quant_out": fp8, "scale_out": floats}, lambda: scaled(fp8, floats)),
        (
            (13, 14),
            {"quant_out": fp8, "scale_out": tiles[:512], "layout_code": 0},
            lambda: scaled(fp8, power(unswizzled(tiles[:512]))),
        ),
        (
            (13, 14),
            {"quant_out": fp8, "scale_out": linear, "layout_code": 2},
            lambda: scaled(fp8, power(linear.view(TOKENS, 4))),
        ),
    ]


def fused(x: Tensor, pattern: int, residual: Tensor, weight: Tensor, **named: Any) -> Any:
    """The call's result, and the new residual."""
    new = torch.empty_like(residual)
    named.update(residual_in=residual, residual_out=new, rms_gamma=weight, rms_eps=EPS)
    return allreduce_fusion(x, Workspace(), pattern, **named), new


class Patterns(unittest.TestCase):
    @on_ranks(3)
    def test_the_sum_alone(self, rank: int, size: int) -> None:
        parts = [values(each, SHAPE, BF16) for each in range(size)]
        same(allreduce_fusion(parts[rank].T, Workspace(), 0), sum(parts).T)
        with self.assertRaisesRegex(ValueError, "output must have the shape"):
            allreduce_fusion(parts[rank], Workspace(), 0, output=parts[rank][1:])

    @on_ranks(2)
    def test_quantized_norms(self, rank: int, size: int) -> None:
        *terms, weight = inputs(size, SHAPE, BF16)
        out, r = reference(terms, weight)
        for patterns, arguments, decode in quantized_cases():
            for pattern in patterns:
                arguments["quant_out"].view(torch.uint8).zero_()
                norm = torch.zeros(SHAPE, dtype=BF16)
                _, new = fused(terms[rank], pattern, terms[-1], weight, norm_out=norm, **arguments)
                same(new, r.bfloat16())
                close(norm, out * (pattern == patterns[1]))
                # The steps of E2M1 are up to a third of a group's largest value.
                error = (decode() - out).norm() / out.norm()
                self.assertLess(error, 0.12 if patterns == (3, 5) else 0.04, pattern)

    @on_ranks(2)
    def test_experts_rows_before_the_sum(self, rank: int, size: int) -> None:
        *shared, residual, weight = inputs(size, SHAPE, BF16)
        rows = [values(each, (3, *SHAPE), BF16) for each in range(size)]
        weights = values(7, (3, TOKENS))
        terms = [(each * weights[..., None]).sum(0).bfloat16() for each in rows]
        out, r = reference([*terms, *shared, residual], weight)
        own, fp8 = rows[rank].view(-1, HIDDEN), torch.empty(SHAPE, dtype=FP8)
        finalize = {
            "expanded_idx_to_permuted_idx": torch.arange(3 * TOKENS)
            .view(3, -1)
            .T.int()
            .contiguous(),
            "expert_scale_factor": weights.T.contiguous(),
            "shared_expert_output": shared[rank],
        }
        reduction = {
            "moe_reduction_device_num_experts": 3,
            "moe_reduction_scale_input": weights,
            "moe_reduction_active_experts_token_input": own,
            "moe_reduction_token_input": shared[rank],
        }
        for pattern, arguments in ((6, reduction), (7, finalize)):
            norm, new = fused(own, pattern, residual, weight, **arguments)
            same(new, r.bfloat16())
            close(norm, out)
        fused(own, 12, residual, weight, quant_out=fp8, scale_factor=0.5, **finalize)
        torch.testing.assert_close(fp8.double(), out * 2, rtol=0.07, atol=2**-9)

    @on_ranks(1)
    def test_what_cannot_be_served_is_named(self, rank: int, size: int) -> None:
        x, residual, weight = inputs(size, SHAPE, BF16)
        fp8 = torch.empty(SHAPE, dtype=FP8)
        for pattern, arguments, words in (
            (15, {}, "pattern 15 is not one of"),
            (1, {"quant_out": fp8}, "takes neither"),
            (10, {"quant_out": fp8}, "needs quant_out and scale_out"),
            (13, {"quant_out": fp8, "scale_out": x, "layout_code": 1}, "layout_code must be"),
            (1, {"output": x}, "cannot give the sum"),
            (6, {}, "needs the four arguments"),
        ):
            with self.assertRaisesRegex(ValueError, words):
                fused(x, pattern, residual, weight, **arguments)


if __name__ == "__main__":
    unittest.main()
