"""sw_all_reduce_rmsnorm on tensors: the checks, the arguments, and a call that is in flight."""

from ctypes import addressof, byref, c_int, c_size_t, c_void_p
from typing import NamedTuple

import torch
from torch import Tensor

from switchyard import abi, capi, gpu, quantized, tensors
from switchyard.communicator import Communicator

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_fused = capi.function("sw_all_reduce_rmsnorm", c_void_p, c_void_p, c_void_p)
_shard = capi.function("sw_rmsnorm_shard", c_size_t, c_int, c_int, c_void_p, c_void_p)
_wait = capi.function("sw_wait", c_void_p)
_wait_quietly = capi.query("sw_wait", c_int, c_void_p)


def own_rows(tokens: int, rank: int, size: int) -> slice:
    """The rows whose residual `rank` keeps with `sharded`."""
    first, count = c_size_t(), c_size_t()
    _shard(tokens, rank, size, byref(first), byref(count))
    return slice(first.value, first.value + count.value)


def _check_type(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float32, bfloat16 or float16, not {tensor.dtype}")


def check_input(x: Tensor) -> None:
    _check_type("x", x)
    if not x.dim() or not x.shape[-1]:
        raise ValueError(f"x must have the shape [..., hidden], not {list(x.shape)}")


def residual_type(x: Tensor, residual: Tensor | None) -> torch.dtype:
    """That of x + residual."""
    return x.dtype if residual is None or residual.dtype == x.dtype else torch.float32


def _row_stride(tensor: Tensor) -> int | None:
    """None unless the tensor is packed rows that lie evenly apart and do not overlap. To the
    library, 0 means that there are no gaps."""
    if tensor.is_contiguous():
        return 0
    try:
        rows = tensor.view(-1, tensor.shape[-1])
    except RuntimeError:
        return None
    packed = rows.stride(1) == 1 or rows.shape[1] == 1
    return int(rows.stride(0)) if packed and rows.stride(0) >= rows.shape[1] else None


class ExpertRows(NamedTuple):
    """An MoE layer's output before its finalize. For token t it stands for
    `(rows[indices[t]] * weights[t, :, None]).sum(0) * scale + shared[t]`, made in fp32.

    A negative index is skipped. One past the rows is an error on a CPU, and gives that token NaNs
    on a GPU. Ranks agree on top_k and `scale`.
    """

    rows: Tensor  # [any, hidden]
    indices: Tensor  # int32, [..., top_k]
    weights: Tensor | None = None  # the same shape; None for ones
    shared: Tensor | None = None  # [..., hidden]
    scale: float = 1.0


def _shape_of(experts: ExpertRows) -> torch.Size:
    """That of the x that they stand for."""
    rows, indices = experts.rows, tensors.plain("indices", experts.indices)
    if indices.dtype != torch.int32:
        raise TypeError(f"indices must be torch.int32, not {indices.dtype}")
    if rows.dim() != 2 or not indices.dim():
        raise ValueError(
            "rows and indices must have the shapes [any, hidden] and [..., top_k], "
            f"not {list(rows.shape)} and {list(indices.shape)}"
        )
    return torch.Size((*indices.shape[:-1], rows.shape[1]))


class Call:
    """One call's arguments. It keeps its tensors alive. The library takes one type for all of them,
    so inputs that differ in type are widened to fp32, and the results are rounded from that."""

    _request: c_void_p | None = None
    _end: torch.cuda.Event | None = None

    def __init__(
        self,
        comm: Communicator,
        x: Tensor | ExpertRows,
        residual: Tensor | None,
        weight: Tensor,
        eps: float,
        flags: int,
    ) -> None:
        experts = x if isinstance(x, ExpertRows) else None
        x = tensors.plain("x", x) if experts is None else tensors.plain("rows", experts.rows)
        weight = tensors.plain("weight", weight)
        check_input(x)
        if residual is not None:
            residual = tensors.plain("residual", residual)
        self._comm, self._x, self._residual, self._device = comm, x, residual, x.device
        self._shape = self._residual_shape = x.shape if experts is None else _shape_of(experts)
        self._residual_type = residual_type(x, residual)
        self._type = self._residual_type if weight.dtype == x.dtype else torch.float32
        self._kept: list[Tensor] = []
        self._roundings: list[tuple[Tensor, Tensor]] = []  # a result, and the same in fp32
        hidden = self._shape[-1]
        self._args = args = abi.RmsnormArgs()
        args.tokens, args.hidden = self._shape.numel() // hidden, hidden
        args.type, args.eps, args.flags = tensors.TYPES[self._type], eps, flags
        if flags & abi.RMSNORM_SHARDED:
            own = own_rows(args.tokens, comm.rank, comm.size)
            self._residual_shape = torch.Size((own.stop - own.start, hidden))
        self._check("weight", weight, (hidden,))
        args.weight, _ = self._input("weight", weight)
        if experts is None:
            args.x, args.x_stride = self._input("x", x)
        else:
            self._set_experts(experts, x)
        if residual is not None:
            self._check("residual", residual, self._residual_shape)
            args.residual, args.residual_stride = self._input("residual", residual)

    def _check(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
        if tensor.shape != shape:
            raise ValueError(
                f"{name} must have the shape {list(shape)}, not {list(tensor.shape)}, "
                f"for an x of {list(self._shape)}"
            )
        if tensor.device != self._device:
            raise ValueError(f"{name} is on {tensor.device}, but x is on {self._device}")

    def _input(self, name: str, tensor: Tensor) -> tuple[int, int]:
        """Its address and row stride, in the call's type."""
        if tensor.dtype != self._type:
            _check_type(name, tensor)
            tensor = tensor.to(self._type)
        if (stride := _row_stride(tensor)) is None:
            tensor, stride = tensor.contiguous(), 0
        self._kept.append(tensor)
        return tensor.data_ptr(), stride

    def _packed(self, name: str, value: Tensor, shape: tuple[int, ...]) -> Tensor:
        tensor = tensors.plain(name, value).contiguous()
        self._check(name, tensor, shape)
        self._kept.append(tensor)
        return tensor

    def _set_experts(self, experts: ExpertRows, rows: Tensor) -> None:
        shape = experts.indices.shape
        self._experts = args = abi.ExpertRows(scale=experts.scale, top_k=shape[-1])
        if not args.scale:  # which the library takes for 1
            raise ValueError(f"the experts' scale cannot be {experts.scale}")
        args.row_count = len(rows)
        args.rows, args.row_stride = self._input("rows", rows)
        args.indices = self._packed("indices", experts.indices, shape).data_ptr()
        if experts.weights is not None:
            weights = self._packed("weights", experts.weights, shape)
            _check_type("weights", weights)
            args.weights, args.weight_type = weights.data_ptr(), tensors.TYPES[weights.dtype]
        if experts.shared is not None:
            shared = tensors.plain("shared", experts.shared)
            self._check("shared", shared, self._shape)
            if shared.dtype != rows.dtype:
                raise TypeError(f"shared must be {rows.dtype}, as rows is, not {shared.dtype}")
            self._args.x, self._args.x_stride = self._input("shared", shared)
        self._args.experts = addressof(args)

    def _output(self, name: str, tensor: Tensor, stride: int = 0) -> tuple[int, int]:
        """The address and row stride at which the library gives this result."""
        if tensor.dtype != self._type:
            _check_type(name, tensor)
            if self._type != torch.float32:
                raise TypeError(f"{name} must be {self._type}, not {tensor.dtype}")
            self._roundings.append((tensor, tensor.new_empty(tensor.shape, dtype=self._type)))
            tensor, stride = self._roundings[-1][1], 0
        self._kept.append(tensor)
        return tensor.data_ptr(), stride

    def _writable(self, name: str, value: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, int]:
        """The tensor, and its row stride."""
        if value is not None and (value is self._x or value is self._residual):
            tensor = tensors.overwrite(name, value, value)
        else:
            tensor = tensors.plain(name, value, writes=True)
        self._check(name, tensor, shape)
        if (stride := _row_stride(tensor)) is None:
            raise ValueError(f"{name} must have packed rows, not the strides {tensor.stride()}")
        return tensor, stride

    def make_outputs(self) -> tuple[Tensor, Tensor]:
        """New tensors for the norm and the residual."""
        out = torch.empty_like(self._x, memory_format=torch.contiguous_format)
        if self._residual_shape is self._shape:  # which is quicker than giving a shape
            residual_out = torch.empty_like(out, dtype=self._residual_type)
        else:
            residual_out = out.new_empty(self._residual_shape, dtype=self._residual_type)
        self._args.out, _ = self._output("out", out)
        self._args.residual_out, _ = self._output("residual_out", residual_out)
        return out, residual_out

    def set_outputs(self, out: Tensor | None, residual_out: Tensor | None) -> None:
        args = self._args
        if out is not None:
            tensor, stride = self._writable("out", out, self._shape)
            args.out, args.out_stride = self._output("out", tensor, stride)
        if residual_out is not None:
            tensor, stride = self._writable("residual_out", residual_out, self._residual_shape)
            args.residual_out, args.residual_out_stride = self._output(
                "residual_out", tensor, stride
            )

    def _scale(self, name: str, value: Tensor, writes: bool) -> Tensor:
        tensor = tensors.plain(name, value, writes)
        self._check(name, tensor, tensor.shape)
        self._kept.append(tensor)
        return tensor

    def set_quantized(self, output: quantized.Quantized) -> None:
        args, is_static, scale = self._args, output.format == "fp8_static", output.global_scale
        width = -(-args.hidden // 2) if output.format == "nvfp4" else args.hidden
        values, stride = self._writable("values", output.values, (*self._shape[:-1], width))
        quantized.check_form(output)
        scales = self._scale("scales", output.scales, writes=not is_static)
        self._kept.append(values)
        if is_static:
            args.fp8_scale = quantized.address_of_floats("the FP8 scale", scales, 1)
        elif output.format == "fp8_token":
            args.fp8_row_scales = quantized.address_of_floats("scales", scales, args.tokens)
        else:
            scale = None if scale is None else self._scale("global_scale", scale, writes=False)
            output = output._replace(values=values, scales=scales, global_scale=scale)
            self._quant = quantized.group_arguments(output, stride, args.tokens, args.hidden)
            args.quant = addressof(self._quant)
            return
        args.fp8_out, args.fp8_stride = values.data_ptr(), stride

    def _round_results(self) -> None:
        while self._roundings:
            result, wide = self._roundings.pop()
            with torch.inference_mode():  # which the caller of `wait` may have left
                result.copy_(wide)

    def _make(self, options: object) -> None:
        _fused(self._comm.handle, byref(self._args), options)

    def run(self) -> None:
        """On a CPU it blocks, and on a GPU it goes on the current stream."""
        self._comm.use_device(self._device)
        self._make(gpu.on_current_stream(self._device))
        self._round_results()

    def start(self) -> None:
        """Run it beside the caller's work, until `wait`."""
        device = self._device
        self._comm.use_device(device)
        if device == tensors.CPU:
            self._request = c_void_p()
            self._make(byref(abi.CallOptions(request=addressof(self._request))))
            return
        _, side = self._comm.side_streams.fork(device)
        try:
            self._make(gpu.on_stream(side.cuda_stream))
        finally:
            self._end = side.record_event()

    def wait(self) -> None:
        if self._end is not None:
            torch.cuda.current_stream(self._device).wait_event(self._end)
            self._end = None
        elif self._request:
            _wait(byref(self._request))
        self._round_results()

    def __del__(self) -> None:
        # The tensors must not be freed under a call that still uses them.
        if self._end is not None:
            self.wait()
        elif self._request:
            _wait_quietly(byref(self._request))
