"""The quantised outputs of a fused call: their formats, and the shapes of their tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from switchyard import abi

# The library's code for each format that has groups, its default group size, and a scale's type.
_GROUPED = {
    "fp8_group": (abi.QUANT_FP8, 128, torch.float32),
    "fp8_pow2": (abi.QUANT_FP8_POW2, 128, torch.float32),
    "fp8_ue8m0": (abi.QUANT_FP8_UE8M0, 128, torch.uint8),
    "mxfp8": (abi.QUANT_MXFP8, 32, torch.uint8),
    "nvfp4": (abi.QUANT_NVFP4, 16, torch.float8_e4m3fn),
}
_FORMATS = ("fp8_static", "fp8_token", *_GROUPED)
_LAYOUTS = {"rows": abi.SCALES_ROWS, "columns": abi.SCALES_COLUMNS, "swizzled": abi.SCALES_SWIZZLED}


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _check_names(format: str, layout: str) -> None:
    for name, value, known in (("format", format, _FORMATS), ("layout", layout, _LAYOUTS)):
        if value not in known:
            raise ValueError(f"the {name} must be one of {', '.join(known)}, not {value!r}")


def _scale_matrix(
    format: str, layout: str, group_size: int, tokens: int, hidden: int
) -> tuple[int, int, torch.dtype]:
    """The rows, columns and type of the scales of a format that has groups."""
    _, usual_size, dtype = _GROUPED[format]
    if group_size < 0:
        raise ValueError(f"group_size cannot be {group_size}")
    groups = -(-hidden // (group_size or usual_size))
    if layout == "swizzled":
        return _round_up(tokens, 128), _round_up(groups, 4), dtype
    if layout == "columns" and dtype != torch.float32:
        return tokens, -(-groups // 4), torch.int32
    return tokens, groups, dtype


class Quantized(NamedTuple):
    """The tensors that take a fused call's norm in a narrower format. switchyard/fusion.h has the
    arithmetic.

    `format` says what shares a scale, and what that scale is:

        "fp8_static"  all elements; one fp32, which the call reads
        "fp8_token"   a token; fp32, `tokens` of them in any shape
        "fp8_group"   `group_size` elements (16, 32, 64, or by default 128); fp32
        "fp8_pow2"    likewise; a power of two, in fp32
        "fp8_ue8m0"   likewise; that power's exponent, in a byte
        "mxfp8"       32 elements; likewise
        "nvfp4"       16 elements; an E4M3 byte, which `global_scale`, one fp32, has multiplied

    `values` is float8_e4m3fn, [..., hidden]. For NVFP4 it is uint8 or float4_e2m1fn_x2, and half as
    wide. `layout` is that of the scales of groups:

        "rows"      [tokens, groups]
        "columns"   the same with the strides (1, n); bytes are packed into int32, four to a column
        "swizzled"  bytes in tiles of 128 by 4, in a contiguous tensor of any type and shape
    """

    format: str
    values: Tensor
    scales: Tensor
    layout: str = "rows"
    group_size: int = 0
    global_scale: Tensor | None = None

    @staticmethod
    def empty(
        format: str,
        shape: Sequence[int],
        device: torch.device | str,
        *,
        layout: str = "rows",
        group_size: int = 0,
        global_scale: Tensor | None = None,
    ) -> "Quantized":
        """New tensors for a norm of this shape. Columns are aligned for TMA."""
        _check_names(format, layout)
        if format == "fp8_static":
            raise ValueError("fp8_static reads its scale, so give Quantized your own tensors")
        tokens, hidden = math.prod(shape[:-1]), shape[-1]
        if format == "nvfp4":
            values = torch.empty((*shape[:-1], hidden // 2), dtype=torch.uint8, device=device)
        else:
            values = torch.empty(tuple(shape), dtype=torch.float8_e4m3fn, device=device)
        rows, columns, dtype = (
            (tokens, 1, torch.float32)
            if format == "fp8_token"
            else _scale_matrix(format, layout, group_size, tokens, hidden)
        )
        if layout == "columns":
            scales = torch.empty(columns, _round_up(rows, 4), dtype=dtype, device=device).T[:rows]
        else:
            scales = torch.empty(rows, columns, dtype=dtype, device=device)
        return Quantized(format, values, scales, layout, group_size, global_scale)


def check_form(output: Quantized) -> None:
    """All that does not depend on the call's shape."""
    _check_names(output.format, output.layout)
    has_options = output.layout != "rows" or output.group_size or output.global_scale is not None
    if has_options and output.format not in _GROUPED:
        raise ValueError(f"{output.format} has no layout, group_size or global_scale")
    fp4 = (torch.uint8, torch.float4_e2m1fn_x2)
    allowed = fp4 if output.format == "nvfp4" else (torch.float8_e4m3fn,)
    if output.values.dtype not in allowed:
        raise TypeError(
            f"the values of {output.format} must be {' or '.join(map(str, allowed))}, "
            f"not {output.values.dtype}"
        )


def address_of_floats(name: str, tensor: Tensor, count: int) -> int:
    if tensor.dtype != torch.float32:
        raise TypeError(f"{name} must be torch.float32, not {tensor.dtype}")
    if tensor.numel() != count or not tensor.is_contiguous():
        raise ValueError(
            f"{name} must be {count} contiguous elements, "
            f"not the shape {list(tensor.shape)} with the strides {tensor.stride()}"
        )
    return int(tensor.data_ptr())


def _scale_stride(output: Quantized, tokens: int, hidden: int) -> int:
    format, _, scales, layout, group_size, _ = output
    rows, columns, dtype = _scale_matrix(format, layout, group_size, tokens, hidden)
    name = f"the scales of {format} in the layout {layout!r}"
    if layout == "swizzled":
        if not scales.is_contiguous() or scales.nbytes < rows * columns:
            raise ValueError(
                f"{name} must be {rows * columns} contiguous bytes or more, "
                f"not {scales.nbytes} with the strides {scales.stride()}"
            )
        return 0
    if scales.dtype != dtype and not scales.itemsize == dtype.itemsize == 1:
        raise TypeError(f"{name} must be {dtype}, not {scales.dtype}")
    if scales.shape != (rows, columns):
        raise ValueError(f"{name} must have the shape {[rows, columns]}, not {list(scales.shape)}")
    lines = scales if layout == "rows" else scales.T
    if lines.is_contiguous():
        return 0
    if (lines.shape[1] > 1 and lines.stride(1) != 1) or lines.stride(0) < lines.shape[1]:
        raise ValueError(f"{name} must have packed {layout}, not the strides {scales.stride()}")
    return int(lines.stride(0))


def group_arguments(output: Quantized, code_stride: int, tokens: int, hidden: int) -> abi.QuantArgs:
    """For a format that has groups."""
    scale = output.global_scale
    return abi.QuantArgs(
        format=_GROUPED[output.format][0],
        layout=_LAYOUTS[output.layout],
        group_count=output.group_size,
        codes=output.values.data_ptr(),
        code_stride=code_stride,
        scales=output.scales.data_ptr(),
        scale_stride=_scale_stride(output, tokens, hidden),
        global_scale=None if scale is None else address_of_floats("global_scale", scale, 1),
    )
