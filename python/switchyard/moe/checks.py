"""The checks of a call's arguments that need no other rank."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from switchyard.moe import engine

ROW_TYPES = (torch.bfloat16, torch.float16, torch.float32)
ID_TYPES = (torch.int64, torch.int32)
FLOAT = (torch.float32,)
MAX_EXPERTS = 1 << 24


def number(name: str, value: Any, least: int, most: int = (1 << 31) - 1) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= whole <= most:
        raise ValueError(f"{name} is {whole}, but must be from {least} to {most}")
    return whole


def any_strides(
    name: str,
    value: Any,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    device: torch.device | None,
) -> Tensor:
    """A word in `shape` stands for any size. Without `device`, any CPU or CUDA tensor will do."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} is {value.dtype}, but must be {' or '.join(map(str, dtypes))}")
    if value.device != device and (device or value.device.type not in ("cpu", "cuda")):
        raise ValueError(f"{name} is on {value.device}, but must be on {device or 'cpu or cuda'}")
    if value.layout != torch.strided or value.is_neg():
        raise ValueError(f"{name} must be a plain dense tensor")
    if value.dim() != len(shape) or any(
        size != wanted and not isinstance(wanted, str)
        for size, wanted in zip(value.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} has the shape {list(value.shape)}, but must have [{wanted}]")
    return value


def dense(
    name: str,
    value: Any,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    device: torch.device | None,
) -> Tensor:
    tensor = any_strides(name, value, shape, dtypes, device)
    if not tensor.is_contiguous():
        raise ValueError(f"{name} is not contiguous: its strides are {list(tensor.stride())}")
    return tensor


def rows(
    name: str,
    value: Any,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    device: torch.device | None,
) -> Tensor:
    """A matrix that may have gaps between its rows."""
    matrix = any_strides(name, value, shape, dtypes, device)
    hidden = number(f"the hidden size of {name}", matrix.shape[1], 1, 1 << 20)
    if not matrix.is_contiguous() and (matrix.stride(1) != 1 or matrix.stride(0) < hidden):
        raise ValueError(
            f"the rows of {name} are not contiguous: its strides are {list(matrix.stride())}"
        )
    return matrix


def ids(name: str, value: Any, token_count: int | str, device: torch.device | None) -> Tensor:
    tensor = dense(name, value, (token_count, "top-k"), ID_TYPES, device)
    number(f"the top-k of {name}", tensor.shape[1], 1, engine.MAX_TOP_K)
    return tensor
