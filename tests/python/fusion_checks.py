"""The fused call's fp64 reference, and checks that run on a GPU and on the simulator."""

import itertools

import switchyard
import torch
from forked import same
from switchyard import fusion, vllm_adapter

EPS = 1e-5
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


ON_A_GPU = (fused_forms, fused_graphs)
