"""All-reduce, residual add and RMSNorm in one call, and the means to overlap it with compute."""

from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from switchyard import abi, capi, communicator, tensors
from switchyard.quantized import Quantized
from switchyard.rmsnorm_call import Call, ExpertRows, check_input, own_rows, residual_type

__all__ = [
    "ExpertRows",
    "Pending",
    "Quantized",
    "all_reduce_rmsnorm",
    "all_reduce_rmsnorm_into",
    "own_rows",
    "split_tokens",
    "start_all_reduce_rmsnorm",
]


def _flags(sharded: bool, one_plus_weight: bool) -> int:
    return abi.RMSNORM_SHARDED * bool(sharded) | abi.RMSNORM_ONE_PLUS_WEIGHT * bool(one_plus_weight)


def _prepare(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None,
    flags: int,
) -> tuple[Call, tuple[Tensor, Tensor]]:
    call = Call(communicator.of(group), x, residual, weight, eps, flags)
    return call, call.make_outputs()


def _group_named(name: str) -> dist.ProcessGroup:
    return dist.distributed_c10d._resolve_process_group(name)


def _own_rows_in(group_name: str, x: Tensor) -> tuple[int, int]:
    """As own_rows, but also for a symbolic number of tokens: the first row, and the count."""
    group = _group_named(group_name)
    each, extra = x.numel() // x.shape[-1] // group.size(), x.numel() // x.shape[-1] % group.size()
    first, end = (each * rank + min(rank, extra) for rank in (group.rank(), group.rank() + 1))
    return first, end - first


def _run(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float, group_name: str, flags: int
) -> tuple[Tensor, Tensor]:
    call, results = _prepare(x, residual, weight, eps, _group_named(group_name), flags)
    call.run()
    return results


def _shapes(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float, group_name: str, flags: int
) -> tuple[Tensor, Tensor]:
    check_input(x)
    kept = (_own_rows_in(group_name, x)[1], x.shape[-1]) if flags & abi.RMSNORM_SHARDED else x.shape
    return x.new_empty(x.shape), x.new_empty(kept, dtype=residual_type(x, residual))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, residual, weight, ctx.eps, ctx.group_name, ctx.flags = inputs
    ctx.has_residual = residual is not None
    ctx.save_for_backward(output[1], weight)


def _sum_over_ranks(tensor: Tensor, group_name: str) -> Tensor:
    functional = torch.ops._c10d_functional
    return functional.wait_tensor(functional.all_reduce(tensor, "sum", group_name))


def _gradients(ctx: Any, of_out: Tensor, of_new_residual: Tensor) -> tuple[Tensor | None, ...]:
    new_residual, weight = ctx.saved_tensors
    shape, rows = of_out.shape, of_out.reshape(-1, of_out.shape[-1])
    first, count = (
        _own_rows_in(ctx.group_name, rows) if ctx.flags & abi.RMSNORM_SHARDED else (0, len(rows))
    )
    own, r = rows[first : first + count].float(), new_residual.reshape(count, shape[-1]).float()
    scale = torch.rsqrt(r.square().mean(-1, keepdim=True) + ctx.eps)
    normed, of_normed = (
        r * scale,
        own * (weight.float() + bool(ctx.flags & abi.RMSNORM_ONE_PLUS_WEIGHT)),
    )
    of_r = scale * (of_normed - normed * (of_normed * normed).mean(-1, keepdim=True))
    of_r = (of_r.view(new_residual.shape) + of_new_residual).to(new_residual.dtype)
    of_x, of_weight = of_r.to(of_out.dtype), (own * normed).sum(0)
    if ctx.flags & abi.RMSNORM_SHARDED:
        padded = torch.nn.functional.pad(of_x, (0, 0, first, len(rows) - first - count))
        of_x = _sum_over_ranks(padded, ctx.group_name).view(shape)
        of_weight = _sum_over_ranks(of_weight, ctx.group_name)
    return of_x, of_r if ctx.has_residual else None, of_weight.to(weight.dtype), None, None, None


_operator = torch.library.custom_op("switchyard::all_reduce_rmsnorm", _run, mutates_args=())
_operator.register_fake(_shapes)
_operator.register_autograd(_gradients, setup_context=_remember)


def _needs_gradients(*inputs: object) -> bool:
    for each in inputs if torch.is_grad_enabled() else ():
        if getattr(each, "requires_grad", False):
            return True
    return False


def _is_traced(x: Tensor) -> bool:
    """Whether something, such as make_fx or a subclass, may want to see the call as an operator."""
    return bool(
        type(x) is not Tensor or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


def all_reduce_rmsnorm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None = None,
    *,
    sharded: bool = False,
    one_plus_weight: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return `(out, new_residual)`: the sum of the ranks' `x` plus `residual`, and its RMSNorm over
    the last dimension. The inputs are left as they are. They may differ in type: `out` has that of
    `x`, and `new_residual` that of `x + residual`.

    With `sharded`, both residuals are only this rank's `own_rows`, as [rows, hidden].

    Gradients are those of tensor parallelism: the ranks hold copies of one `out` and of its
    gradient, and each gets what one process would give its `x`, `residual` and `weight`.
    """
    flags = _flags(sharded, one_plus_weight)
    if torch.compiler.is_compiling():
        name = (dist.group.WORLD if group is None else group).group_name
    elif _is_traced(x) or _needs_gradients(x, residual, weight):
        name = communicator.checked(group).group_name
    else:  # The dispatcher would take longer than a small call does.
        call, results = _prepare(x, residual, weight, eps, group, flags)
        call.run()
        return results
    x, weight = tensors.local("x", x), tensors.local("weight", weight)
    residual = None if residual is None else tensors.local("residual", residual)
    out, new_residual = _operator(x, residual, weight, eps, name, flags)
    return out, new_residual


def all_reduce_rmsnorm_into(
    x: Tensor | ExpertRows,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None = None,
    *,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
    quantized: Quantized | None = None,
    sharded: bool = False,
    one_plus_weight: bool = False,
) -> None:
    """`all_reduce_rmsnorm` for inference, into the caller's tensors. The norm goes to `out`,
    `quantized` or both, which each rank chooses for itself. `out` may be `x`, and `residual_out`
    may be `residual` or `x`; of an `ExpertRows`, `shared` counts as `x`. If the inputs differ in
    type, the norm is quantised from fp32.

    It has no gradients. A CUDA graph can capture it, and torch.compile needs an operator around it.
    """
    if out is None and quantized is None:
        raise ValueError("the norm needs a place: give out, quantized or both")
    call = Call(communicator.of(group), x, residual, weight, eps, _flags(sharded, one_plus_weight))
    call.set_outputs(out, residual_out)
    if quantized is not None:
        call.set_quantized(quantized)
    call.run()


class Pending:
    """A fused call in flight. Leave its inputs unchanged until `wait`."""

    def __init__(self, call: Call, results: tuple[Tensor, Tensor]) -> None:
        self._call, self._results = call, results

    def wait(self) -> tuple[Tensor, Tensor]:
        """Return `(out, new_residual)`. With CUDA tensors, only the current stream waits."""
        self._call.wait()
        return self._results


def start_all_reduce_rmsnorm(
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor,
    eps: float,
    group: dist.ProcessGroup | None = None,
    *,
    sharded: bool = False,
    one_plus_weight: bool = False,
) -> Pending:
    """`all_reduce_rmsnorm` beside the caller's work. It is for inference."""
    if _needs_gradients(x, residual, weight):
        raise ValueError("a call in flight has no gradients; use torch.no_grad()")
    call, results = _prepare(x, residual, weight, eps, group, _flags(sharded, one_plus_weight))
    call.start()
    return Pending(call, results)


_split = capi.function("sw_split_tokens", c_size_t, c_void_p, c_void_p)


def split_tokens(
    tokens: int,
    *,
    tile_tokens: int = 1,
    column_tiles: Sequence[int] = (),
    wave_tiles: int = 1,
    requests: Sequence[int] = (),
) -> int:
    """The tokens of the first of two batches, as sw_split_tokens: the cut nearest the middle that
    adds no wave to any GEMM, or `tokens` if there is none."""
    if min(tokens, tile_tokens, wave_tiles, *column_tiles, *requests) < 0:
        raise ValueError("counts of tokens and tiles cannot be negative")
    options = abi.SplitOptions(
        tile_tokens=tile_tokens,
        column_tiles=(c_size_t * len(column_tiles))(*column_tiles) if column_tiles else None,
        gemm_count=len(column_tiles),
        wave_tiles=wave_tiles,
        request_tokens=(c_size_t * len(requests))(*requests) if requests else None,
        request_count=len(requests),
    )
    first = c_size_t()
    _split(tokens, byref(options), byref(first))
    return first.value
