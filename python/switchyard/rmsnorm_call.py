"""sw_all_reduce_rmsnorm on tensors: the checks, the struct, and a call that is in flight."""

from ctypes import addressof, byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, ClassVar

import torch
from torch import Tensor

from switchyard import capi, tensors
from switchyard.communicator import Communicator

SHARDED, ONE_PLUS_WEIGHT = 1, 2
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_fused = capi.function("sw_all_reduce_rmsnorm", c_void_p, c_void_p, c_void_p)
_shard = capi.function("sw_rmsnorm_shard", c_size_t, c_int, c_int, c_void_p, c_void_p)
_wait = capi.function("sw_wait", c_void_p)
_wait_quietly = capi.query("sw_wait", c_int, c_void_p)


class _Arguments(capi.Options):
    _fields_: ClassVar[Any] = (
        *(("tokens", c_size_t), ("hidden", c_size_t)),
        *(("type", c_int), ("eps", c_float), ("flags", c_uint64)),
        *((name, c_void_p) for name in ("x", "residual", "weight", "out", "residual_out")),
        *((f"{name}_stride", c_size_t) for name in ("x", "residual", "out", "residual_out")),
        *(("fp8_out", c_void_p), ("fp8_stride", c_size_t)),
        *(("fp8_scale", c_void_p), ("fp8_row_scales", c_void_p)),
    )


def own_rows(tokens: int, rank: int, size: int) -> slice:
    """The rows whose residual `rank` keeps in the sharded form."""
    first, count = c_size_t(), c_size_t()
    _shard(tokens, rank, size, byref(first), byref(count))
    return slice(first.value, first.value + count.value)


def check_input(x: Tensor) -> None:
    if x.dtype not in _DTYPES:
        raise TypeError(f"x must be float32, bfloat16 or float16, not {x.dtype}")
    if not x.dim() or not x.shape[-1]:
        raise ValueError(f"x must have the shape [..., hidden], not {list(x.shape)}")


def _row_stride(tensor: Tensor) -> int | None:
    """None unless the tensor is packed rows that lie evenly apart and do not overlap."""
    if tensor.is_contiguous():
        return int(tensor.shape[-1])
    try:
        rows = tensor.view(-1, tensor.shape[-1])
    except RuntimeError:
        return None
    packed = rows.stride(1) == 1 or rows.shape[1] == 1
    return int(rows.stride(0)) if packed and rows.stride(0) >= rows.shape[1] else None


class Call:
    """One call's arguments. It keeps its tensors alive."""

    def __init__(
        self, comm: Communicator, x: Tensor, weight: Tensor, eps: float, flags: int
    ) -> None:
        check_input(x)
        hidden = x.shape[-1]
        self._comm, self._x = comm, x
        self._kept: list[Tensor] = []
        self._request = c_void_p()
        self._side_stream: torch.cuda.Stream | None = None
        self._args = _Arguments(
            tokens=x.numel() // hidden,
            hidden=hidden,
            type=tensors.type_of(x.dtype),
            eps=eps,
            flags=flags,
        )
        self.residual_shape = x.shape
        if flags & SHARDED:
            own = own_rows(self._args.tokens, comm.rank, comm.size)
            self.residual_shape = torch.Size((own.stop - own.start, hidden))
        self._set_rows("x", x, x.shape)
        self._check("weight", weight, (hidden,), x.dtype)
        self._args.weight = self._keep(weight.contiguous())

    def _check(self, name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        if tensor.dtype != dtype:
            raise TypeError(f"{name} must be {dtype}, not {tensor.dtype}")
        if tensor.shape != shape:
            raise ValueError(
                f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}, "
                f"for an x of {list(self._x.shape)}"
            )
        if tensor.device != self._x.device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {self._x.device}")

    def _keep(self, tensor: Tensor) -> int:
        self._kept.append(tensor)
        return int(tensor.data_ptr())

    def _set_rows(
        self, name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None
    ) -> None:
        self._check(name, tensor, shape, dtype or self._x.dtype)
        stride = _row_stride(tensor)
        if stride is None and name.endswith("out"):
            raise ValueError(f"{name} must have packed rows, not the strides {tensor.stride()}")
        setattr(self._args, name, self._keep(tensor if stride else tensor.contiguous()))
        setattr(self._args, "fp8_stride" if dtype else f"{name}_stride", stride or 0)

    def set_residual(self, residual: Tensor | None) -> None:
        if residual is not None:
            self._set_rows("residual", residual, self.residual_shape)

    def set_outputs(self, out: Tensor | None, residual_out: Tensor) -> None:
        if out is not None:
            self._set_rows("out", out, self._x.shape)
        self._set_rows("residual_out", residual_out, self.residual_shape)

    def set_fp8(self, fp8_out: Tensor, scale: Tensor) -> None:
        self._set_rows("fp8_out", fp8_out, self._x.shape, torch.float8_e4m3fn)
        self._check("the FP8 scale", scale.flatten(), (1,), torch.float32)
        self._args.fp8_scale = self._keep(scale)

    def _make(self, **fields: object) -> None:
        options = capi.CallOptions(**tensors.manner(self._x.device), **fields)
        _fused(self._comm.handle, byref(self._args), byref(options))

    def run(self) -> None:
        """On a CPU it blocks, and on a GPU it goes on the current stream."""
        self._comm.use_device(self._x.device)
        self._make()

    def start(self) -> None:
        """Run it beside the caller's work, until `wait`."""
        device = self._x.device
        self._comm.use_device(device)
        if device.type == "cpu":
            self._make(request=addressof(self._request))
            return
        self._side_stream = torch.cuda.Stream(device, priority=-1)
        self._side_stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(self._side_stream):
            self._make()

    def wait(self) -> None:
        if self._side_stream is not None:
            torch.cuda.current_stream(self._x.device).wait_stream(self._side_stream)
            self._side_stream = None
        _wait(byref(self._request))

    def __del__(self) -> None:
        # The tensors must not be freed under a call that still uses them.
        if getattr(self, "_side_stream", None) is not None:
            self.wait()
        elif getattr(self, "_request", None):
            _wait_quietly(byref(self._request))
