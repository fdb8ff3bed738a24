"""The fused call's fp64 reference, and checks that run on a GPU and on the simulator."""

import itertools

import switchyard
import torch
from forked import same
from switchyard import fusion, vllm_adapter

EPS, GLOBAL_SCALE = 1e-5, 8.0
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}


def inputs(size: int, shape: tuple[int, ...], dtype: torch.dtype) -> list[torch.Tensor]:
    """Every rank's x, the residual and the weight, in eighths, so that r is exact."""
    generator = torch.Generator().manual_seed(1)
    shapes = [shape] * (size + 1) + [shape[-1:]]
    return [(torch.randint(-16, 17, each, generator=generator) / 8).to(dtype) for each in shapes]


def reference(terms: list[torch.Tensor], weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    r = torch.stack(terms).double().sum(0)
    return r / (r.square().mean(-1, keepdim=True) + EPS).sqrt() * weight.double(), r


def close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    tolerance = TOLERANCES[actual.dtype]
    torch.testing.assert_close(actual.double(), expected.double(), rtol=tolerance, atol=tolerance)


def fused_forms(rank: int, size: int, device: torch.device) -> None:
    for dtype, tokens, sharded in itertools.product(TOLERANCES, (2, 70), (False, True)):
        *terms, weight = inputs(size, (tokens, 1000), dtype)
        out, r = reference(terms, weight)
        own = fusion.own_rows(tokens, rank, size) if sharded else slice(None)
        ours = (terms[rank].to(device), terms[-1][own].to(device), weight.to(device))
        pending = fusion.start_all_reduce_rmsnorm(*ours, EPS, sharded=sharded)
        for got in (switchyard.all_reduce_rmsnorm(*ours, EPS, sharded=sharded), pending.wait()):
            close(got[0].cpu(), out)
            same(got[1].cpu(), r[own].to(dtype))


def fused_graphs(rank: int, size: int, device: torch.device) -> None:
    """vLLM's call works in place, so each replay starts from the last one's results."""
    *terms, weight = inputs(size, (5, 512), torch.float32)
    x, residual, gamma = (tensor.to(device) for tensor in (terms[rank], terms[-1], weight))
    graph = torch.cuda.CUDAGraph()
    switchyard.all_reduce_rmsnorm(x, residual, gamma, EPS)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        vllm_adapter.fused_allreduce_norm(x, residual, gamma, EPS, size)
    for _ in range(3):
        graph.replay()
        out, r = reference(terms, weight)
        close(x.cpu(), out)
        close(residual.cpu(), r)
        terms = [out] * size + [r]


def mixed_types(rank: int, size: int, device: torch.device) -> None:
    """What is in fp32 has digits that 16 bits would lose, and they must reach the results."""
    narrow, wide = torch.bfloat16, torch.float32
    *terms, exact_weight = inputs(size, (5, 96), wide)
    for types in itertools.product((narrow, wide, torch.float16), (narrow, wide), (narrow, wide)):
        x, residual, weight = (
            each + 2**-12 if dtype == wide else each.to(dtype)
            for each, dtype in zip((terms[rank], terms[-1], exact_weight), types, strict=True)
        )
        parts = [each + 2**-12 * (types[0] == wide) for each in terms[:-1]]
        out, r = reference([*parts, residual.float()], weight)
        x, residual, weight = (each.to(device) for each in (x, residual, weight))
        pending = fusion.start_all_reduce_rmsnorm(x, residual, weight, EPS)
        for got in (switchyard.all_reduce_rmsnorm(x, residual, weight, EPS), pending.wait()):
            assert got[0].dtype == types[0]
            close(got[0].cpu(), out)
            same(got[1].cpu(), r.to(torch.promote_types(*types[:2])))
        vllm_adapter.fused_allreduce_norm(x, residual, weight, EPS, size)
        close(x.cpu(), out)
        same(residual.cpu(), r.to(types[1]))


def _dequantized(output: fusion.Quantized, tokens: int, hidden: int) -> torch.Tensor:
    """As a GEMM reads it, in fp64, with each element's scale behind it: [2, tokens, hidden]."""
    format, values, scales, layout, group, _ = output
    values, scales = values.cpu(), scales.cpu()
    if layout == "swizzled":
        tiles = scales.view(torch.uint8).view(-1, scales.shape[1] // 4, 32, 4, 4)
        scales = tiles.permute(0, 3, 2, 1, 4).reshape(scales.shape)[:tokens]
    elif scales.dtype == torch.int32:
        scales = scales.flatten().clone().view(torch.uint8).view(tokens, -1)
    if format == "nvfp4":
        table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        nibbles = torch.stack([values & 15, values >> 4], -1).long()
        values, scales = torch.cat([table, -table])[nibbles], scales.view(torch.float8_e4m3fn)
    scales = scales.double() if scales.is_floating_point() else 2 ** (scales.double() - 127)
    group = group or {"fp8_token": hidden, "nvfp4": 16, "mxfp8": 32}.get(format, 128)
    scales = scales.repeat_interleave(group, 1)[:, :hidden]
    scales = scales / (GLOBAL_SCALE if format == "nvfp4" else 1)
    return torch.stack([values.double().view(tokens, hidden) * scales, scales])


def quantized_forms(rank: int, size: int, device: torch.device) -> None:
    """The C tests compare bits. Here the tensors are read as their shapes and strides say."""
    tokens, hidden = 130, 200
    *terms, weight = inputs(size, (2, tokens // 2, hidden), torch.bfloat16)
    weight *= 2 ** (torch.arange(hidden) // 16 % 5)
    x, residual, gamma = (each.to(device) for each in (terms[rank], terms[-1], weight))
    forms = [("fp8_token", "rows", 0), ("fp8_group", "rows", 16), ("fp8_group", "columns", 0)]
    forms += [("fp8_pow2", "columns", 64), ("fp8_ue8m0", "columns", 32), ("mxfp8", "swizzled", 0)]
    forms += [("mxfp8", "rows", 0), ("nvfp4", "swizzled", 0), ("nvfp4", "rows", 0)]
    for format, layout, group in forms:
        scale = torch.tensor(GLOBAL_SCALE).to(device) if format == "nvfp4" else None
        out, output = (
            torch.empty_like(x),
            fusion.Quantized.empty(
                format, x.shape, device, layout=layout, group_size=group, global_scale=scale
            ),
        )
        fusion.all_reduce_rmsnorm_into(x, residual, gamma, EPS, out=out, quantized=output)
        close(out.cpu(), reference(terms, weight)[0])
        norm, (got, scales) = (
            out.cpu().double().view(tokens, -1),
            _dequantized(output, tokens, hidden),
        )
        if format == "nvfp4":  # whose codes are up to 2 apart
            assert ((got - norm).abs() <= scales).all()
        else:
            same(got, (norm.float() / scales.float()).to(torch.float8_e4m3fn).double() * scales)
        # The scales are no larger than they need be.
        least = {"nvfp4": 5.6, "fp8_token": 447, "fp8_group": 447}.get(format, 224)
        assert ((norm.abs() / scales).amax(1) > least).all()


def finalized_experts(rank: int, size: int, device: torch.device) -> None:
    *terms, weight = inputs(size, (6, 72), torch.float32)
    generator = torch.Generator().manual_seed(2)
    rows = torch.randint(-8, 9, (size, 10, 72), generator=generator) / 4
    indices = torch.randint(-1, 10, (size, 6, 3), generator=generator, dtype=torch.int32)
    weights = torch.randint(1, 5, (size, 6, 3), generator=generator) / 4
    mixed = [
        ((weights[i] * (indices[i] >= 0))[..., None] * rows[i][indices[i]]).sum(1)
        for i in range(size)
    ]
    for with_shared, sharded in itertools.product((False, True), repeat=2):
        parts = [2.5 * mixed[i] + terms[i] * with_shared for i in range(size)]
        norm, r = reference([*parts, terms[-1]], weight)
        own = fusion.own_rows(6, rank, size) if sharded else slice(None)
        ours = (
            terms[rank],
            terms[-1][own],
            weight,
            rows[rank],
            indices[rank],
            weights[rank].half(),
        )
        out, residual, gamma, *routes = (each.clone().to(device) for each in ours)
        experts = fusion.ExpertRows._make([*routes, out if with_shared else None, 2.5])
        fusion.all_reduce_rmsnorm_into(
            experts, residual, gamma, EPS, out=out, residual_out=residual, sharded=sharded
        )
        close(out.cpu(), norm)
        same(residual.cpu(), r[own].float())


ON_A_GPU = (fused_forms, fused_graphs, mixed_types, quantized_forms, finalized_experts)
