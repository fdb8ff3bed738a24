"""Tensors as the C interface sees them: element types and streams."""

import torch

from switchyard import capi

# In the order of sw_type.
_DTYPES = (
    *(torch.int8, torch.uint8, torch.int32, torch.uint32, torch.int64, torch.uint64),
    *(torch.float16, torch.float32, torch.float64, torch.bfloat16),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.int16),
)
_TYPE_OF = {dtype: number for number, dtype in enumerate(_DTYPES)}


def type_of(dtype: torch.dtype) -> int:
    """The dtype's sw_type."""
    if dtype not in _TYPE_OF:
        raise TypeError(f"Switchyard has no arithmetic for {dtype}")
    return _TYPE_OF[dtype]


def current_stream(device: torch.device) -> int:
    """The CUstream on which PyTorch now puts work for a CUDA device."""
    return int(torch.cuda.current_stream(device).cuda_stream)


def manner(device: torch.device) -> dict[str, int]:
    """The fields of capi.CallOptions for a call on this device's tensors."""
    if device.type == "cpu":
        return {}
    return {"flags": capi.CALL_STREAM, "stream": current_stream(device)}
