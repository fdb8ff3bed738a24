"""Stand-ins for PyTorch's CUDA device, streams and graphs, on the simulated driver."""

import contextlib
import ctypes
import os
import unittest
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from switchyard import compiler, memory

DRIVER = Path(os.environ["TEST_BUILD_DIR"]) / "tests" / "gpusim" / "libcuda.so.1"
SOURCE = Path(__file__).absolute().with_name("simulated_cuda.cpp")
_NON_BLOCKING, _RELAXED = 1, 2


def load() -> None:
    if torch.version.cuda:
        raise unittest.SkipTest("only a CPU build of PyTorch leaves room for the simulated device")
    flags = (f"-isystem{os.environ['TEST_CUDA_INCLUDE']}", str(DRIVER))
    torch.ops.load_library(compiler.compiled("simulated_cuda", [SOURCE], flags))


def cu(name: str, *arguments: object) -> None:
    status = getattr(ctypes.CDLL(str(DRIVER)), f"cu{name}")(*arguments)
    assert status == 0, f"cu{name} gave {status}"


def made(name: str, *arguments: object) -> c_void_p:
    result = c_void_p()
    cu(name, byref(result), *arguments)
    return result


class Stream:
    def __init__(self, _: object = None, priority: int = 0, handle: int = 0) -> None:
        self.handle = c_void_p(handle) if handle else made("StreamCreate", _NON_BLOCKING)
        self.cuda_stream = self.stream_id = self.handle.value

    def record_event(self) -> c_void_p:
        event = made("EventCreate", 0)
        cu("EventRecord", event, self.handle)
        return event

    def wait_event(self, event: c_void_p) -> None:
        cu("StreamWaitEvent", self.handle, event, 0)

    def wait_stream(self, other: "Stream") -> None:
        self.wait_event(other.record_event())

    def synchronize(self) -> None:
        cu("StreamSynchronize", self.handle)


class Graph:
    @contextlib.contextmanager
    def capture(self, **_: object) -> Iterator[None]:
        stream, graph = torch.cuda.current_stream().handle, c_void_p()
        cu("StreamBeginCapture_v2", stream, _RELAXED)
        yield
        cu("StreamEndCapture", stream, byref(graph))
        self.executable = made("GraphInstantiateWithFlags", graph, ctypes.c_uint64())

    def replay(self) -> None:
        cu("GraphLaunch", self.executable, torch.cuda.current_stream().handle)


class MemPool:
    """Each tensor gets a segment of its own from the pool's allocator."""

    def __init__(self, functions: tuple[int, int]) -> None:
        self.allocate = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)(functions[0])
        self.free = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)(functions[1])
        self.segments: list[dict[str, int]] = []

    def snapshot(self) -> list[dict[str, int]]:
        return self.segments

    def empty(self, count: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        size = count * dtype.itemsize
        address = self.allocate(size, device.index, None)
        self.segments.append({"address": address, "total_size": size, "device": device.index})
        tensor: torch.Tensor = torch.ops.simulated_cuda.adopt(address, size)
        return tensor.view(dtype)

    def use(self) -> contextlib.AbstractContextManager[object]:
        return mock.patch.object(torch, "empty", self.empty)

    def release(self) -> None:
        for segment in self.segments:
            self.free(segment["address"], segment["total_size"], segment["device"], None)


def start(rank: int) -> torch.device:
    ops = torch.ops.simulated_cuda
    ops.start(rank)
    stack = [Stream(handle=ops.stream())]

    @contextlib.contextmanager
    def use(stream: Stream) -> Iterator[None]:
        stack.append(stream)
        ops.set_stream(stream.cuda_stream)
        yield
        stack.pop()
        ops.set_stream(stack[-1].cuda_stream)

    def is_capturing() -> bool:
        status = c_int()
        cu("StreamIsCapturing", stack[-1].handle, byref(status))
        return bool(status.value)

    stand_ins: dict[str, Any] = {
        "_lazy_init": lambda: None,
        "get_device_capability": lambda _: (9, 0),
        "device": lambda _: contextlib.nullcontext(),
        "Stream": Stream,
        "stream": use,
        "current_stream": lambda *_: stack[-1],
        "MemPool": MemPool,
        "use_mem_pool": MemPool.use,
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "is_current_stream_capturing": is_capturing,
        "is_initialized": lambda: True,
        "synchronize": lambda *_: cu("CtxSynchronize"),
    }
    mock.patch.multiple(torch.cuda, **stand_ins).start()
    mock.patch.object(torch._C, "_cuda_customAllocator", lambda *both: both, create=True).start()
    mock.patch.object(torch.Tensor, "record_stream").start()  # The allocator never frees.
    mock.patch.object(memory, "wrap", lambda address, size, *_: ops.adopt(address, size)).start()
    return torch.device("cuda", rank)


def main() -> None:
    outcome = unittest.main(exit=False).result
    raise SystemExit(1 if not outcome.wasSuccessful() else 77 if outcome.skipped else 0)
