"""The primitive: a tensor that other ranks write into, and signals that say when they have."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist

from switchyard import abi, capi, communicator, gpu, memory, tensors

# Sources that a window keeps alive before it flushes by itself.
_MOST_SOURCES = 1024

_PUT = (c_void_p, ctypes.c_int, c_size_t, c_void_p, c_size_t, c_uint32)
_SIGNAL = (c_void_p, ctypes.c_int, c_uint32)
_create = capi.function("sw_window_create", c_void_p, c_size_t, c_void_p, c_void_p)
_destroy = capi.function("sw_window_destroy", c_void_p)
_flush = capi.function("sw_flush", c_void_p)
_test = capi.function("sw_signal_test", *_SIGNAL, c_void_p)
_pointer = capi.query("sw_window_pointer", c_void_p, c_void_p, ctypes.c_int)
_size = capi.query("sw_window_size", c_size_t, c_void_p, ctypes.c_int)

# Peers may write to a window, and the library read its sources, until it is closed.
_open: set["Window"] = set()


def _within(name: str, value: int, limit: int) -> int:
    """ctypes would wrap a value that does not fit its parameter."""
    if not 0 <= (whole := operator.index(value)) < limit:
        raise ValueError(f"{name} is {value}, not from 0 to {limit - 1}")
    return whole


def map_part(address: int, size: int, device: torch.device) -> torch.Tensor:
    """The bytes of a peer's part. On the host they outlast the window."""
    if device.type == "cpu":
        return memory.map_again(address, size)
    return memory.wrap(address, size, device, lambda: None)


class Window:
    """Memory that the ranks of a group may write to, as `tensor`, which starts as zeros.

    Making and closing it are collective. Shapes may differ between ranks. Each rank has `signals`
    counters for every rank that writes to it. On a CUDA device, `put`, `signal` and `wait` run in
    the order of the current stream.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | None = None,
        group: dist.ProcessGroup | None = None,
        signals: int = 16,
    ) -> None:
        if not 0 < signals < abi.NO_SIGNAL:
            raise ValueError(f"a window cannot have {signals} signals")
        self._device = memory.resolve(device)
        self._comm = communicator.of(group)
        self._comm.use_device(self._device)
        self._signals = signals
        self._sources: list[torch.Tensor] = []
        self._memory = memory.zeros(shape, dtype, self._device)
        self.tensor = self._memory.view(self._memory.shape)
        self._put = self._function("sw_put", *_PUT)
        self._put_signal = self._function("sw_put_signal", *_PUT)
        self._signal = self._function("sw_signal", *_SIGNAL)
        self._wait = self._function("sw_signal_wait", *_SIGNAL, c_uint64)
        options = abi.WindowOptions(
            memory=self._memory.data_ptr() if self._memory.numel() else None,
            signal_count=signals,
            flags=abi.WINDOW_GPU if self._memory.is_cuda else 0,
        )
        self._window = c_void_p()
        _create(self._comm.handle, self._memory.nbytes, byref(self._window), byref(options))
        _open.add(self)

    def _function(self, name: str, *parameters: Any) -> Callable[..., None]:
        if self._device.type == "cpu":
            return capi.function(name, *parameters)
        on_stream, device = capi.function(f"{name}_on_stream", *parameters, c_void_p), self._device
        return lambda *arguments: on_stream(*arguments, gpu.current_stream(device))

    @property
    def handle(self) -> int:
        """The sw_window."""
        if not self._window.value:
            raise ValueError("the window has been closed")
        self._comm.update_timeout()
        return self._window.value

    def _rank(self, rank: int) -> int:
        return _within("the rank", rank, self._comm.size)

    def _index(self, signal: int) -> int:
        return _within("the signal", signal, self._signals)

    def put(
        self,
        source: torch.Tensor,
        rank: int,
        offset: int = 0,
        *,
        signal: int | None = 0,
        notify: bool = True,
    ) -> None:
        """Copy `source` to the element `offset` of `rank`'s flattened tensor, then add one to
        `signal` there. With `notify=False`, a later count of that signal covers this put too.

        It may return before delivery: leave `source` unchanged until `flush`.
        """
        source = tensors.plain("the source", source)
        if source.dtype != self._memory.dtype or source.device != self._device:
            raise ValueError(
                f"the window holds {self._memory.dtype} on {self._device}, "
                f"but the source is {source.dtype} on {source.device}"
            )
        source = source.contiguous()
        if source.is_cpu:
            if len(self._sources) >= _MOST_SOURCES:
                self.flush()
            self._sources.append(source)
        (self._put_signal if notify and signal is not None else self._put)(
            self.handle,
            self._rank(rank),
            _within("the offset", offset, 1 << 56) * source.element_size(),
            source.data_ptr(),
            source.nbytes,
            abi.NO_SIGNAL if signal is None else self._index(signal),
        )

    def signal(self, rank: int, signal: int = 0) -> None:
        """Add one to this rank's `signal` at `rank`."""
        self._signal(self.handle, self._rank(rank), self._index(signal))

    def wait(self, rank: int, count: int, signal: int = 0) -> None:
        """Wait until `rank` has signalled `count` times in all. Its puts up to then are visible."""
        count = _within("the count", count, 1 << 64)
        self._wait(self.handle, self._rank(rank), self._index(signal), count)

    def count(self, rank: int, signal: int = 0) -> int:
        """How often `rank` has signalled so far. For host windows only."""
        value = c_uint64()
        _test(self.handle, self._rank(rank), self._index(signal), byref(value))
        return value.value

    def flush(self) -> None:
        """Wait until the sources of earlier puts may be changed. On a stream they may at once."""
        if self._device.type == "cpu":
            flushed = len(self._sources)
            _flush(self.handle)
            del self._sources[:flushed]

    def peer(self, rank: int) -> torch.Tensor | None:
        """`rank`'s flattened tensor, for plain loads and stores, or None if it is out of reach.

        A store counts as a put for every signal. The values last as long as the peer's own tensor.
        On a GPU, the tensor must not be used after `close`.
        """
        address, size = _pointer(self.handle, self._rank(rank)), _size(self.handle, rank)
        if rank == self._comm.rank:
            return self._memory.view(-1)
        return map_part(address, size, self._device).view(self._memory.dtype) if address else None

    def close(self) -> None:
        """Collective. Every put to this rank has then landed, and `tensor` stays usable."""
        self._comm.update_timeout()
        window, self._window = self._window, c_void_p()
        try:
            _destroy(window)
        finally:
            self._sources.clear()
            _open.discard(self)

    def __enter__(self) -> "Window":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # After an exception the peers may be anywhere, so a collective could hang.
        if kind is None:
            self.close()
