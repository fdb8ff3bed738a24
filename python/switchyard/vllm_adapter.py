"""The fused all-reduce and norm, with the arguments of FlashInfer's, and of vLLM's operator."""

import dataclasses
from ctypes import c_int, c_size_t, c_void_p
from typing import ClassVar

import torch
import torch.distributed as dist
from torch import Tensor

from switchyard import abi, capi, communicator, fusion, gpu, tensors
from switchyard.fusion import ExpertRows, Quantized

# FlashInfer's codes for these patterns.
ALL_REDUCE, NORM, FP8_ONLY, NORM_AND_FP8, MOE_REDUCTION = 0, 1, 2, 4, 6
_MOE_FINALIZE = (7, 12)
_FORMATS = {
    **dict.fromkeys((NORM, MOE_REDUCTION, 7)),
    **dict.fromkeys((FP8_ONLY, NORM_AND_FP8, 12), "fp8_static"),
    **dict.fromkeys((3, 5), "nvfp4"),
    **dict.fromkeys((8, 9), "fp8_ue8m0"),
    **dict.fromkeys((10, 11), "fp8_token"),
    **dict.fromkeys((13, 14), "mxfp8"),
}
_WITHOUT_NORM = (FP8_ONLY, 3, 8, 10, 13)
_LAYOUTS = {None: "swizzled", 0: "swizzled", 2: "rows"}

_sum = capi.function(
    "sw_all_reduce", c_void_p, c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p
)


@dataclasses.dataclass(frozen=True)
class Workspace:
    """Takes the place of FlashInfer's. It only names the group, and any call fits."""

    group: dist.ProcessGroup | None = None
    backend: ClassVar[str] = "switchyard"

    def is_buffer_size_sufficient(self, *_sizes: object, **_named: object) -> bool:
        return True


def _all_reduce(group: dist.ProcessGroup | None, x: Tensor, out: Tensor | None) -> Tensor:
    """Not through the group's backend, since the engines give their group for the CPU."""
    x = tensors.plain("input", x).contiguous()
    out = torch.empty_like(x) if out is None else tensors.plain("output", out, writes=True)
    if (out.shape, out.dtype, out.device) != (x.shape, x.dtype, x.device):
        raise ValueError("output must have the shape, type and device of input")
    if not out.is_contiguous():
        raise ValueError(f"output must be contiguous, not have the strides {out.stride()}")
    comm, stream = communicator.of(group), gpu.on_current_stream(x.device)
    comm.use_device(x.device)
    buffers = x.data_ptr(), out.data_ptr()
    _sum(comm.handle, *buffers, x.numel(), tensors.TYPES[x.dtype], abi.SUM, stream)
    return out


def _quantized(
    pattern: int,
    values: Tensor | None,
    scales: Tensor | None,
    factor: Tensor | float | None,
    layout_code: int | None,
    group_size: int | None,
) -> Quantized | None:
    if pattern not in _FORMATS:
        raise ValueError(f"pattern {pattern} is not one of FlashInfer's, which end at 14")
    if (format := _FORMATS[pattern]) is None:
        if values is not None or scales is not None:
            raise ValueError(f"pattern {pattern} takes neither quant_out nor scale_out")
        return None
    if values is not None and isinstance(factor, int | float):
        factor = torch.full((1,), factor, dtype=torch.float32, device=values.device)
    if format == "fp8_static":
        if values is None or factor is None or scales is not None:
            raise ValueError(f"pattern {pattern} needs quant_out and scale_factor, not scale_out")
        return Quantized(format, values, factor)
    if values is None or scales is None:
        raise ValueError(f"pattern {pattern} needs quant_out and scale_out")
    if format == "fp8_token":
        return Quantized(format, values, scales)
    if format == "fp8_ue8m0":
        return Quantized(format, values, scales, "columns", group_size or 0)
    if layout_code not in _LAYOUTS:
        raise ValueError(f"layout_code must be 0 (128x4) or 2 (linear), not {layout_code}")
    if (layout := _LAYOUTS[layout_code]) == "rows":
        scales = scales.view(torch.uint8).view(values.shape[:-1].numel(), -1)
    return Quantized(format, values, scales, layout, 0, factor if format == "nvfp4" else None)


def _weighted_experts(
    rows: Tensor | None, weights: Tensor | None, shared: Tensor | None, experts: int | None
) -> ExpertRows:
    """Every expert has a row and a weight for every token, and both are ordered by expert."""
    if rows is None or weights is None or shared is None or not experts:
        raise ValueError(f"pattern {MOE_REDUCTION} needs the four arguments moe_reduction_*")
    indices = torch.arange(weights.numel(), dtype=torch.int32, device=rows.device)
    indices, weights = (each.view(experts, -1).T.contiguous() for each in (indices, weights))
    return ExpertRows(rows.view(-1, rows.shape[-1]), indices, weights, shared)


def allreduce_fusion(
    input: Tensor,
    workspace: Workspace,
    pattern: int,
    launch_with_pdl: bool = False,
    trigger_completion_at_end: bool = True,
    output: Tensor | None = None,
    residual_out: Tensor | None = None,
    norm_out: Tensor | None = None,
    quant_out: Tensor | None = None,
    scale_out: Tensor | None = None,
    residual_in: Tensor | None = None,
    rms_gamma: Tensor | None = None,
    rms_eps: float = 1e-6,
    scale_factor: Tensor | float | None = None,
    layout_code: int | None = None,
    use_oneshot: bool | None = None,
    fp32_acc: bool = False,
    moe_reduction_device_num_experts: int | None = None,
    moe_reduction_scale_input: Tensor | None = None,
    moe_reduction_active_experts_token_input: Tensor | None = None,
    moe_reduction_token_input: Tensor | None = None,
    expanded_idx_to_permuted_idx: Tensor | None = None,
    expert_scale_factor: Tensor | None = None,
    shared_expert_output: Tensor | None = None,
    block_quant_group_size: int | None = None,
    weight_bias: float = 0.0,
    *,
    moe_finalize_backend: str = "",
) -> Tensor | None:
    """FlashInfer's call of this name, in all its patterns. It returns the sum for pattern 0, and
    otherwise the norm, or the quantized values where there is no norm.

    Sums are always in fp32, and the arguments that only choose a kernel change nothing.
    """
    if pattern == ALL_REDUCE:
        return _all_reduce(workspace.group, input, output)
    like = input if residual_in is None else residual_in
    if quant_out is not None and quant_out.dim() > like.dim():
        # vLLM drops the batch dimension of a model from Transformers in all but this tensor.
        quant_out = quant_out.view(*like.shape[:-1], quant_out.shape[-1])
    quantized = _quantized(
        pattern, quant_out, scale_out, scale_factor, layout_code, block_quant_group_size
    )
    if rms_gamma is None or output is not None:
        raise ValueError(f"pattern {pattern} needs rms_gamma, and cannot give the sum as output")
    if weight_bias not in (0, 1):
        raise ValueError(f"weight_bias must be 0 or 1, not {weight_bias}")
    x: Tensor | ExpertRows = input
    if pattern in _MOE_FINALIZE:
        x = ExpertRows(
            input, expanded_idx_to_permuted_idx, expert_scale_factor, shared_expert_output
        )
    elif pattern == MOE_REDUCTION:
        x = _weighted_experts(
            moe_reduction_active_experts_token_input,
            moe_reduction_scale_input,
            moe_reduction_token_input,
            moe_reduction_device_num_experts,
        )
    if pattern in _WITHOUT_NORM:
        norm_out = None
    elif norm_out is None and quantized is None:
        norm_out = torch.empty_like(like)
    fusion.all_reduce_rmsnorm_into(
        x,
        residual_in,
        rms_gamma,
        rms_eps,
        workspace.group,
        out=norm_out,
        residual_out=residual_out,
        quantized=quantized,
        one_plus_weight=bool(weight_bias),
    )
    return quant_out if norm_out is None else norm_out


def fused_allreduce_norm(
    allreduce_in: Tensor,
    residual: Tensor,
    rms_gamma: Tensor,
    rms_eps: float,
    world_size: int,
    launch_with_pdl: bool = False,
    fp32_acc: bool = True,
    max_token_num: int = 0,
    pattern_code: int = NORM,
    norm_out: Tensor | None = None,
    quant_out: Tensor | None = None,
    scale_out: Tensor | None = None,
    scale_factor: Tensor | None = None,
    weight_bias: float = 0.0,
    *,
    group: dist.ProcessGroup | None = None,
) -> None:
    """In place. Without `norm_out`, the norm replaces `allreduce_in` and the new residual replaces
    `residual`. With it, the new residual replaces `allreduce_in`. FP8_ONLY writes no norm.

    Sums are always in fp32, and any number of tokens fits, so `launch_with_pdl`, `fp32_acc` and
    `max_token_num` change nothing.
    """
    if world_size != (size := communicator.checked(group).size()):
        raise ValueError(f"world_size is {world_size}, but the group has {size} ranks")
    if pattern_code in (ALL_REDUCE, MOE_REDUCTION, *_MOE_FINALIZE):
        raise ValueError(f"pattern {pattern_code} needs the arguments of allreduce_fusion")
    out, residual_out = (allreduce_in, residual) if norm_out is None else (norm_out, allreduce_in)
    allreduce_fusion(
        allreduce_in,
        Workspace(group),
        pattern_code,
        residual_out=residual_out,
        norm_out=out,
        quant_out=quant_out,
        scale_out=scale_out,
        residual_in=residual,
        rms_gamma=rms_gamma,
        rms_eps=rms_eps,
        scale_factor=scale_factor,
        weight_bias=weight_bias,
    )
