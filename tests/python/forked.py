"""Runs a test method on ranks that are forked, so that torch is imported once for all tests.

class Sums(unittest.TestCase):
    @on_ranks(3)
    def test_sum(self, rank: int, size: int) -> None: ...
"""

import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Collection
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from switchyard import compiler

DEADLINE_S = 200

_context = multiprocessing.get_context("fork")
_job: dict[str, Any] = {}
# OpenMP's threads do not survive a fork.
torch.set_num_threads(1)


def meet() -> None:
    """A barrier that does not depend on the backend."""
    _job["barrier"].wait(DEADLINE_S)


def new_store(name: str) -> dist.Store:
    return dist.FileStore(str(Path(_job["folder"]) / name), -1)


def _be_rank(body: Callable[[int], None], rank: int, size: int, backend: str | None) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(DEADLINE_S - 5)
    try:
        if backend:
            timeout = timedelta(seconds=DEADLINE_S)
            store = new_store("world")
            dist.init_process_group(
                backend, store=store, rank=rank, world_size=size, timeout=timeout
            )
        body(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        print(f"rank {rank}: {traceback.format_exc()}", file=sys.stderr, flush=True)
        os._exit(1)


def run_ranks(
    body: Callable[[int], None],
    size: int,
    backend: str | None = "switchyard",
    killed: Collection[int] = (),
) -> None:
    """Every rank must return from `body`, but for those that are to die by a signal."""
    if backend == "switchyard":
        compiler.binding()
    with tempfile.TemporaryDirectory() as folder:
        _job.update(folder=folder, barrier=_context.Barrier(size))
        ranks = [
            _context.Process(target=_be_rank, args=(body, rank, size, backend))
            for rank in range(size)
        ]
        try:
            for process in ranks:
                process.start()
            _await_ranks(ranks, killed)
        finally:
            for process in ranks:
                process.kill()
                process.join()


def _await_ranks(ranks: list[Any], killed: Collection[int]) -> None:
    deadline = time.monotonic() + DEADLINE_S
    running = {process.sentinel: rank for rank, process in enumerate(ranks)}
    while running:
        ended = multiprocessing.connection.wait(running, deadline - time.monotonic())
        assert ended, f"the ranks {sorted(running.values())} have not finished"
        for rank in map(running.pop, ended):
            ranks[rank].join()
            code = ranks[rank].exitcode
            assert code < 0 if rank in killed else code == 0, f"rank {rank} ended with {code}"


def on_ranks(
    *sizes: int, backend: str | None = "switchyard", killed: Collection[int] = ()
) -> Callable[[Callable[[Any, int, int], None]], Callable[[Any], None]]:
    """Run the method once for each of these numbers of ranks, in a default group of `backend`."""

    def decorate(method: Callable[[Any, int, int], None]) -> Callable[[Any], None]:
        def test(self: Any) -> None:
            for size in sizes:
                run_ranks(lambda rank, n=size: method(self, rank, n), size, backend, killed)  # type: ignore[misc]

        return test

    return decorate


def values(seed: int, shape: int | tuple[int, ...], dtype: Any = torch.float32) -> torch.Tensor:
    """Small whole numbers, which every dtype sums exactly over a few ranks. Any rank can make any
    other's."""
    generator = torch.Generator().manual_seed(seed)
    shape = (shape,) if isinstance(shape, int) else shape
    if dtype.is_complex:
        return torch.complex(values(seed, shape), values(seed + 1000, shape)).to(dtype)
    return torch.randint(0, 3, shape, generator=generator).to(dtype)


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values with gaps between them."""
    return torch.empty(*tensor.shape, 2, dtype=tensor.dtype)[..., 0].copy_(tensor)


def same(actual: Any, expected: Any) -> None:
    """Tensors, or lists of them, are equal in shape, dtype and value."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


# Its first call imports much of PyTorch, which each rank would otherwise do.
same(torch.zeros(1), torch.zeros(1))
