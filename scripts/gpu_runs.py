"""Runs the commands of scripts/gpu-check, each within a time limit, and says how each ended."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

EXIT_SKIPPED = 77
KEPT_BYTES = 30_000  # of each end of a long output


class Verdict(IntEnum):
    """A stage gets the highest of its runs'."""

    skipped = 0
    passed = 1
    differs = 2
    unfinished = 3
    FAILED = 4


@dataclass(frozen=True)
class Figure:
    what: str
    measured: str
    target: str = ""
    met: bool = False


@dataclass(frozen=True)
class Run:
    name: str
    command: Sequence[str | Path]
    env: dict[str, str] = field(default_factory=dict)
    has_cases: bool = False  # it prints "ok" or "FAILED" for each, and passes only if it ran one
    tests_driver: bool = False  # then a case that fails is a difference from the simulator
    may_be_slow: bool = False  # then the time limit is no failure
    needs: Sequence[str] = ()  # text that a run must print to pass
    excuse: str = ""  # a pattern in the output of a failed run, which means "skipped"
    figures: Callable[[], list[Figure]] = list  # asked as soon as it has passed


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    note: str = ""
    output: str = ""
    cases: int = 0  # that passed
    seconds: float = 0
    differences: Sequence[str] = ()


@contextlib.contextmanager
def _interruptions_held() -> Iterator[list[int]]:
    """Lists signals, and delivers them afterwards. An exception from one could otherwise come while
    a process has started but is not yet known, and leave it running."""
    held: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, lambda number, _: held.append(number))
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _execute(run: Run, limit_s: float) -> tuple[int | None, str]:
    """The exit status, or None at the limit, and the output. No process of the run is left."""
    # A pipe would keep us waiting for a process that is stuck in the driver.
    with tempfile.TemporaryFile() as log, _interruptions_held() as held:
        process = subprocess.Popen(
            run.command,
            env=os.environ | run.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        status, end = None, time.monotonic() + limit_s
        while status is None and not held and time.monotonic() < end:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(0.1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        log.seek(0)
        return status, log.read().decode(errors="replace")


def _first_line(pattern: str, output: str) -> str:
    found = re.search(f"^.*(?:{pattern}).*", output, re.MULTILINE) if pattern else None
    return found[0].strip()[:200] if found else ""


def _failed_cases(output: str) -> list[str]:
    """Each with its reason, which comes before the line that tests/support/job.c prints."""
    cases = re.findall(r"(?ms)(.*?)^(ok|skipped|FAILED) (\w+) \(.*?$", output)
    return [
        f"{name}: {_first_line('FAILED: |deadline|signal', before).split('FAILED: ')[-1]}"
        for before, word, name in cases
        if word == "FAILED"
    ]


def _verdict_of(run: Run, status: int | None, output: str, cases: int) -> tuple[Verdict, str]:
    if status != 0 and (excuse := _first_line(run.excuse, output)):
        return Verdict.skipped, excuse
    if run.tests_driver and (status is None or status == 1) and _failed_cases(output):
        return Verdict.differs if status else Verdict.unfinished, ""
    if complaint := _first_line("^FAILED|^sw-perf: |^=+ (Invalid|Error|Barrier)", output):
        return Verdict.FAILED, complaint
    if status is None:
        verdict = Verdict.unfinished if run.may_be_slow else Verdict.FAILED
        return verdict, "stopped at its time limit"
    if status == EXIT_SKIPPED:
        in_part = Verdict.passed if run.tests_driver else Verdict.unfinished
        return in_part if cases else Verdict.skipped, _first_line("skipped", output)
    if status:
        return Verdict.FAILED, f"exit status {status}" if status > 0 else f"signal {-status}"
    for text in run.needs:
        if text not in output:
            return Verdict.FAILED, f'it did not print "{text}"'
    if run.has_cases and not cases:
        return Verdict.skipped, "it has no such case"
    return Verdict.passed, ""


def perform(run: Run, limit_s: float) -> Outcome:
    if limit_s <= 0:
        return Outcome(Verdict.unfinished, "no time was left for it")
    start = time.monotonic()
    try:
        status, output = _execute(run, limit_s)
    except OSError as error:
        return Outcome(Verdict.FAILED, f"cannot start {run.command[0]} ({error.strerror})")
    cases = len(re.findall("^ok ", output, re.MULTILINE))
    verdict, note = _verdict_of(run, status, output, cases)
    differences = _failed_cases(output) if run.tests_driver else []
    if len(output) > 2 * KEPT_BYTES:
        output = f"{output[:KEPT_BYTES]}\n[...]\n{output[-KEPT_BYTES:]}"
    return Outcome(verdict, note, output, cases, time.monotonic() - start, differences)
