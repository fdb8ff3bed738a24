"""Runs PyTorch's own distributed tests, from the installed torch, on a backend.

Many of them are tied to a backend's name. Each is loaded under the first name of gloo and mpi that
it accepts, and then run on the backend under test. Ranks are forked, so torch is imported once.
"""

import argparse
import collections
import functools
import importlib.util
import io
import multiprocessing
import os
import re
import sys
import tempfile
import time
import unittest
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from switchyard import compiler

SUITE = "torch.testing._internal.distributed.distributed_test"


def reason_to_leave_out(name: str, ranks: int) -> str | None:
    """Why no backend from outside PyTorch would pass the test."""
    if name == "test_ddp_logging_data_cpu":
        return 'DDP logs every backend from outside PyTorch as "custom"'
    if name == "test_monitored_barrier_failure_order" or (
        name == "test_monitored_barrier_gloo" and ranks > 2
    ):
        return "looks for one of Gloo's own sentences"
    return None


def load_as(name: str) -> ModuleType:
    """A copy of the suite whose decorators have seen this backend's name."""
    os.environ["BACKEND"] = name
    spec = importlib.util.find_spec(SUITE)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # Objects that the tests pickle are looked up there.
    sys.modules[SUITE] = module
    spec.loader.exec_module(module)
    return module


def case_class(module: Any, backend: str) -> Any:
    module.BACKEND = backend
    for name in ("PROFILING_SUPPORTED_BACKENDS", "SEND_RECV_PROFILING_SUPPORTED_BACKENDS"):
        getattr(module, name).append(backend)

    def set_up(self: Any) -> None:
        sys.modules[SUITE] = module
        module.TestDistBackend.setUp(self)
        module.INIT_METHOD = os.environ["INIT_METHOD"]
        self._start_processes(multiprocessing.get_context("fork").Process)

    bases = (module.TestDistBackend, module.DistributedTest._DistTestBase)
    # This one asks for the name only to choose a CPU model, once its group has been made.
    on_cpu = "_test_accumulate_gradients_no_sync"
    renamed = mock.patch.object(module, "BACKEND", "gloo")(getattr(bases[1], on_cpu))
    return type("Suite", bases, {"setUp": set_up, on_cpu: renamed})


@functools.cache
def load(backend: str, ranks: int) -> dict[str, Any]:
    os.environ.update(WORLD_SIZE=str(ranks), INIT_METHOD="file://")
    copies = [load_as(name) for name in ("gloo", "mpi")]
    os.environ["BACKEND"] = backend
    classes = [case_class(copy, backend) for copy in copies]

    def accepting(name: str) -> Any:
        fits = (cls for cls in classes if not hasattr(getattr(cls, name), "__unittest_skip__"))
        return next(fits, classes[0])

    names = unittest.defaultTestLoader.getTestCaseNames(classes[0])
    return {name: accepting(name) for name in names}


def run_test(cls: Any, name: str) -> tuple[str, str]:
    """The outcome, and its reason. What the ranks print is shown only with a failure."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        saved = [os.dup(fd) for fd in (1, 2)]
        for fd in (1, 2):
            os.dup2(log.fileno(), fd)
        try:
            suite = unittest.TestSuite([cls(name)])
            result = unittest.TextTestRunner(io.StringIO(), warnings="ignore").run(suite)
        finally:
            sys.stdout.flush()
            for fd, copy in enumerate(saved, 1):
                os.dup2(copy, fd)
                os.close(copy)
        log.seek(0)
        if not result.wasSuccessful():
            return "FAILED", "".join(
                text for _, text in result.errors + result.failures
            ) + log.read()
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def run_with_enough_ranks(name: str, flags: argparse.Namespace) -> tuple[str, str]:
    for ranks in flags.ranks:
        if flags.backend != "gloo" and (reason := reason_to_leave_out(name, ranks)):
            return "skipped", reason
        cls = load(flags.backend, ranks)[name]
        os.environ["WORLD_SIZE"] = str(ranks)
        outcome = run_test(cls, name)
        if outcome[0] != "skipped" or "world size" not in outcome[1]:
            break
    return outcome


def fraction(text: str) -> tuple[int, int]:
    part, parts = map(int, text.split("/"))
    if not 1 <= part <= parts:
        raise ValueError(text)
    return part, parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="switchyard")
    parser.add_argument(
        "--ranks",
        type=int,
        nargs="+",
        default=[2, 4, 8],
        help="a test takes the first that it accepts",
    )
    parser.add_argument("--match", default="", help="a regular expression for the tests' names")
    parser.add_argument("--part", type=fraction, default=(1, 1), help="2/5: every 5th from the 2nd")
    flags = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    os.environ.update(SW_SOCKET_IFNAME="=lo", GLOO_SOCKET_IFNAME="lo")
    if flags.backend == "switchyard":
        compiler.binding()
    counts: collections.Counter[str] = collections.Counter()
    start = time.monotonic()
    names = [name for name in load(flags.backend, flags.ranks[0]) if re.search(flags.match, name)]
    for name in names[flags.part[0] - 1 :: flags.part[1]]:
        outcome, reason = run_with_enough_ranks(name, flags)
        print(f"{outcome:8}{name}{': ' if reason else ''}{reason}", flush=True)
        counts[outcome] += 1
    print(f"{dict(counts)} on {flags.backend}, in {time.monotonic() - start:.0f} s")
    sys.exit(bool(counts["FAILED"] or not counts["passed"]))


if __name__ == "__main__":
    main()
