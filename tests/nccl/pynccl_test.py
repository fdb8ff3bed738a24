"""The calls of vLLM's and SGLang's pynccl, through ctypes, with a process for each rank.

Usage: pynccl_test.py LIBNCCL [NVIDIA_LIBNCCL]
The second is loaded first, as PyTorch does. It uses whichever libcuda.so.1 the loader finds.
"""

import ctypes
import multiprocessing
import sys
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

RANKS = 2
SKIPPED = 77
FLOAT32, SUM = 7, 0
CAPTURE_GLOBAL = 0
STREAM_NON_BLOCKING = 1
WIN_COLL_SYMMETRIC = SUSPEND_MEM = 1


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


BUFFERS = [c_void_p, c_void_p, c_size_t, c_int]
MESSAGE = [c_void_p, c_size_t, c_int, c_int]
ON = [c_void_p, c_void_p]  # the communicator and the stream
# As pynccl does, every function is looked up at the start.
NCCL: dict[str, list[Any]] = {
    "ncclGetVersion": [POINTER(c_int)],
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRank": [POINTER(c_void_p), c_int, UniqueId, c_int],
    "ncclAllReduce": [*BUFFERS, c_int, *ON],
    "ncclReduce": [*BUFFERS, c_int, c_int, *ON],
    "ncclAllGather": [*BUFFERS, *ON],
    "ncclReduceScatter": [*BUFFERS, c_int, *ON],
    "ncclBroadcast": [*BUFFERS, c_int, *ON],
    "ncclSend": [*MESSAGE, *ON],
    "ncclRecv": [*MESSAGE, *ON],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
    "ncclMemAlloc": [POINTER(c_void_p), c_size_t],
    "ncclMemFree": [c_void_p],
    "ncclCommWindowRegister": [c_void_p, c_void_p, c_size_t, POINTER(c_void_p), c_int],
    "ncclCommWindowDeregister": [c_void_p, c_void_p],
    "ncclCommSuspend": [c_void_p, c_int],
    "ncclCommResume": [c_void_p],
    "ncclCommDestroy": [c_void_p],
    "ncclCommAbort": [c_void_p],
}


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"{actual} is not {expected}")


class Nccl:
    """Any result but 0 is an error, ncclInProgress too."""

    def __init__(self, path: str) -> None:
        for other in sys.argv[2:]:
            ctypes.CDLL(other, ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(path)
        self.library.ncclGetLastError.restype = c_char_p
        for name, parameters in NCCL.items():
            getattr(self.library, name).argtypes = parameters

    def __call__(self, name: str, *arguments: object) -> None:
        result = getattr(self.library, "nccl" + name)(*arguments)
        if result != 0:
            raise RuntimeError(f"{name} gave {result}: {self.library.ncclGetLastError(None)}")


class Gpu:
    """What torch.cuda would supply."""

    def __init__(self, rank: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        count, context, self.stream = c_int(), c_void_p(), c_void_p()
        self("Init", 0)
        self("DeviceGetCount", byref(count))
        self("DevicePrimaryCtxRetain", byref(context), rank % count.value)
        self("CtxSetCurrent", context)
        self("StreamCreate", byref(self.stream), STREAM_NON_BLOCKING)

    def __call__(self, name: str, *arguments: object) -> None:
        expect((name, getattr(self.driver, "cu" + name)(*arguments)), (name, 0))

    def tensor(self, values: Sequence[float]) -> int:
        address = c_uint64()
        self("MemAlloc_v2", byref(address), c_size_t(4 * len(values)))
        self.write(address.value, values)
        return address.value

    def write(self, address: int, values: Sequence[float]) -> None:
        data = (ctypes.c_float * len(values))(*values)
        self("MemcpyHtoDAsync_v2", c_uint64(address), data, c_size_t(4 * len(values)), self.stream)
        self("StreamSynchronize", self.stream)

    def read(self, address: int, count: int) -> list[float]:
        data = (ctypes.c_float * count)()
        self("StreamSynchronize", self.stream)
        self("MemcpyDtoH_v2", data, c_uint64(address), c_size_t(4 * count))
        return list(data)


class Rank:
    def __init__(self, path: str, unique_id: bytes, rank: int) -> None:
        self.rank, self.gpu, self.nccl, self.comm = rank, Gpu(rank), Nccl(path), c_void_p()
        self.input = self.gpu.tensor([0.0] * 2)
        self.outputs = [self.gpu.tensor([0.0] * 4) for _ in range(6)]
        identity = UniqueId.from_buffer_copy(unique_id)
        self.nccl("CommInitRank", byref(self.comm), RANKS, identity, rank)
        self.call("AllReduce", self.input, self.input, 1, FLOAT32, SUM)  # the warm-up

    def call(self, name: str, *arguments: object) -> None:
        self.nccl(name, *arguments, self.comm, self.gpu.stream)

    def step(self) -> None:
        x, out = self.input, self.outputs
        self.call("AllReduce", x, out[0], 2, FLOAT32, SUM)
        self.call("AllGather", x, out[1], 2, FLOAT32)
        self.call("ReduceScatter", x, out[2], 1, FLOAT32, SUM)
        self.call("Broadcast", x if self.rank == 1 else None, out[3], 2, FLOAT32, 1)
        self.nccl("GroupStart")
        for root in range(RANKS):  # its uneven reduce-scatter
            self.call("Reduce", x + 4 * root, out[4], 1, FLOAT32, SUM, root)
        self.nccl("GroupEnd")
        for sender in range(RANKS):  # its pipeline stages, with no group
            if sender == self.rank:
                self.call("Send", x, 2, FLOAT32, 1 - sender)
            else:
                self.call("Recv", out[5], 2, FLOAT32, sender)

    def check(self, scale: float, graph: c_void_p | None = None) -> None:
        inputs = [[scale * 1, scale * 2], [scale * 10, scale * 20]]
        sums = [scale * 11, scale * 22]
        self.gpu.write(self.input, inputs[self.rank])
        if graph:
            self.gpu("GraphLaunch", graph, self.gpu.stream)
        else:
            self.step()
        own = [sums[self.rank]]
        results = [sums, inputs[0] + inputs[1], own, inputs[1], own, inputs[1 - self.rank]]
        for output, result in zip(self.outputs, results, strict=True):
            expect(self.gpu.read(output, len(result)), result)

    def capture(self) -> c_void_p:
        graph, replay = c_void_p(), c_void_p()
        self.gpu("StreamBeginCapture_v2", self.gpu.stream, c_uint(CAPTURE_GLOBAL))
        self.step()
        self.gpu("StreamEndCapture", self.gpu.stream, byref(graph))
        self.gpu("GraphInstantiateWithFlags", byref(replay), graph, c_uint64(0))
        return replay

    def check_symmetric_memory(self) -> None:
        memory, window = c_void_p(), c_void_p()
        self.nccl("MemAlloc", byref(memory), 4096)
        self.nccl("CommWindowRegister", self.comm, memory, 4096, byref(window), WIN_COLL_SYMMETRIC)
        address = memory.value or 0
        self.gpu.write(address, [self.rank + 0.25])
        self.call("AllReduce", address, address, 1, FLOAT32, SUM)
        expect(self.gpu.read(address, 1), [1.5])
        self.nccl("CommWindowDeregister", self.comm, window)
        self.nccl("MemFree", memory)


def run_rank(path: str, unique_id: bytes, number: int) -> None:
    rank = Rank(path, unique_id, number)
    graph = rank.capture()
    rank.check(1, graph)
    rank.check(2)
    rank.check_symmetric_memory()
    rank.nccl("CommSuspend", rank.comm, SUSPEND_MEM)  # vLLM's sleep mode
    rank.nccl("CommResume", rank.comm)
    rank.check(3, graph)
    rank.nccl("CommDestroy", rank.comm)  # while the graph lives


def has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def main(path: str) -> int:
    if not has_gpu():
        print("skipped: there is no GPU")
        return SKIPPED
    nccl, version, unique_id = Nccl(path), c_int(), UniqueId()
    nccl("GetVersion", byref(version))
    expect(version.value, 23203)
    nccl("GetUniqueId", byref(unique_id))
    spawn = multiprocessing.get_context("spawn")
    ranks = [
        spawn.Process(target=run_rank, args=(path, bytes(unique_id), number), daemon=True)
        for number in range(RANKS)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(60)
    expect([rank.exitcode for rank in ranks], [0] * RANKS)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
