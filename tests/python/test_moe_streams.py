"""switchyard.deep_ep and switchyard.moe on CUDA tensors, with the real kernels on the simulated
driver. Stand-ins on that driver replace PyTorch's streams and graphs."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import byref, c_int, c_void_p
from typing import Any
from unittest import TestCase, mock

import moe_checks
import test_streams
import torch
import torch.distributed as dist
from forked import meet, new_store, on_ranks
from moe_checks import MOST, low_latency_step, normal_step
from moe_reference import Batch
from switchyard.deep_ep import Buffer

setUpModule = test_streams.setUpModule

_NON_BLOCKING, _RELAXED = 1, 2


def cu(name: str, *arguments: object) -> None:
    status = getattr(ctypes.CDLL(str(test_streams.DRIVER)), f"cu{name}")(*arguments)
    assert status == 0, f"cu{name} gave {status}"


def made(name: str, *arguments: object) -> c_void_p:
    result = c_void_p()
    cu(name, byref(result), *arguments)
    return result


class Stream:
    def __init__(self, _: object = None, priority: int = 0, handle: int = 0) -> None:
        self.handle = c_void_p(handle) if handle else made("StreamCreate", _NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def record_event(self) -> c_void_p:
        event = made("EventCreate", 0)
        cu("EventRecord", event, self.handle)
        return event

    def wait_event(self, event: c_void_p) -> None:
        cu("StreamWaitEvent", self.handle, event, 0)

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


def start(rank: int) -> torch.device:
    device = test_streams.start(rank)
    stack = [Stream(handle=torch.ops.simulated_cuda.stream())]

    @contextlib.contextmanager
    def use(stream: Stream) -> Iterator[None]:
        stack.append(stream)
        yield
        stack.pop()

    def is_capturing() -> bool:
        status = c_int()
        cu("StreamIsCapturing", stack[-1].handle, byref(status))
        return bool(status.value)

    stand_ins: dict[str, Any] = {
        "Stream": Stream,
        "stream": use,
        "current_stream": lambda *_: stack[-1],
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "is_current_stream_capturing": is_capturing,
        "is_initialized": lambda: True,
        "synchronize": lambda *_: cu("CtxSynchronize"),
    }
    mock.patch.multiple(torch.cuda, **stand_ins).start()
    mock.patch.object(torch.Tensor, "record_stream").start()  # The allocator never frees.
    return device


class Simulated(TestCase):
    @on_ranks(3, backend="gloo")
    def test_every_check(self, rank: int, size: int) -> None:
        device = start(rank)
        for check in (*moe_checks.ONLY_COPYING, moe_checks.moe_graphs):
            check(rank, size, device)

    @on_ranks(2, backend=None)
    def test_between_nodes(self, rank: int, size: int) -> None:
        os.environ["SW_HOST_ID"] = str(rank)
        dist.init_process_group("gloo", store=new_store("s"), rank=rank, world_size=size)
        device, buffer = start(rank), Buffer(dist.group.WORLD)
        for count in (5, 130, 7):
            normal_step(buffer, Batch(count, [count, 3]), device, async_finish=True)
        low_latency_step(buffer, Batch(0, [MOST, 3]), device, return_recv_hook=True)

    @on_ranks(2, backend="gloo")
    def test_bad_input_stops_every_rank(self, rank: int, size: int) -> None:
        device, buffer, batch = start(rank), Buffer(dist.group.WORLD), Batch(0, [4, 5])
        low_latency_step(buffer, batch, device)
        where = torch.device("cpu") if rank else device
        text = "rank 1.*x is on cpu, but must be on cuda:1"
        self.assertRaisesRegex(ValueError, text, normal_step, buffer, batch, where)
        normal_step(buffer, batch, device)
        meet()
        x, ids, _ = batch.inputs(rank, where)
        with self.assertRaisesRegex((ValueError, dist.DistBackendError), "rank 1"):
            for _ in range(2):
                buffer.low_latency_dispatch(x, ids, MOST, batch.experts)
                torch.cuda.synchronize()
        meet()


if __name__ == "__main__":
    test_streams.main()
