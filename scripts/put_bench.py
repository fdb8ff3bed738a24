"""Times puts of 1 MiB over loopback, by sw-perf and by the transport library's own benchmark."""

import os
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SIZE = 1 << 20
ITERATIONS = 300
TIMEOUT_S = 120


class BenchError(Exception):
    """A program is missing, has failed, or has printed no result."""


def ucx_microseconds(output: str) -> float:
    """The columns are: Final:, iterations, then the median, last and overall time."""
    return float(next(line for line in output.splitlines() if "Final:" in line).split()[4])


def ofi_microseconds(output: str) -> float:
    heading, values = (line.split() for line in output.splitlines()[-2:])
    return float(values[heading.index("usec/xfer")])


@dataclass(frozen=True)
class Rival:
    """A server and a client. Each command line has {port}; `column` is sw-perf's like time."""

    transport: str
    label: str
    package: str
    server: str
    client: str
    microseconds: Callable[[str], float]
    column: int
    environment: dict[str, str]


def ucx_perftest(test: str) -> Rival:
    client = f"ucx_perftest 127.0.0.1 -p {{port}} -t {test} -s {SIZE} -n {ITERATIONS} -w 40"
    environment = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    server, label = "ucx_perftest -p {port}", f"ucx_perftest -t {test}"
    return Rival("ucx", label, "ucx-utils", server, client, ucx_microseconds, 1, environment)


PINGPONG = f"fi_pingpong -p tcp;ofi_rxm -d lo -e rdm -S {SIZE} -I {ITERATIONS}"
RIVALS = {
    "put_ucx": ucx_perftest("ucp_put_bw"),
    "put_ucx_am": ucx_perftest("ucp_am_bw"),
    "put_ofi": Rival(
        "ofi",
        "fi_pingpong",
        "libfabric-bin",
        f"{PINGPONG} -B {{port}}",
        f"{PINGPONG} -P {{port}} 127.0.0.1",
        ofi_microseconds,
        3,
        {"SW_OFI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"},
    ),
}


def output_of(command: list[str], environment: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise BenchError(str(error)) from error
    if done.returncode != 0:
        raise BenchError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def await_listener(server: subprocess.Popen[bytes], port: int) -> None:
    """A trial connection would be taken for the client, so this reads the kernel's table."""
    deadline = time.monotonic() + TIMEOUT_S
    while f":{port:04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
        if server.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"{server.args!r} does not listen")
        time.sleep(0.01)


def time_rival(rival: Rival, environment: dict[str, str]) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cpus = sorted(os.sched_getaffinity(0))[:2]
    client = ["taskset", "-c", str(cpus[0]), *rival.client.format(port=port).split()]
    command = ["taskset", "-c", str(cpus[-1]), *rival.server.format(port=port).split()]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            await_listener(server, port)
            output = output_of(client, environment)
        finally:
            server.kill()
    try:
        return rival.microseconds(output)
    except (ValueError, IndexError, StopIteration) as error:
        raise BenchError(f"{rival.label} printed no time:\n{output}") from error


def time_ours(rival: Rival, program: Path, environment: dict[str, str]) -> float:
    command = [str(Path(__file__).with_name("launch")), "2", str(program), "put"]
    command += f"-b {SIZE} -e {SIZE} -n {ITERATIONS} --rounds 1 --memory library".split()
    return float(output_of(command, environment).splitlines()[-1].split()[rival.column])


def compare(name: str, program: Path, pairs: int) -> dict[str, float]:
    """The medians, over runs that take turns, of both bandwidths in GB/s and of their ratio."""
    rival = RIVALS[name]
    if not shutil.which(tool := rival.server.split()[0]):
        raise BenchError(f"{tool} is missing; on Debian, install {rival.package}")
    environment = {**os.environ, **rival.environment, "SW_TRANSPORTS": rival.transport}
    times = [
        (time_ours(rival, program, environment), time_rival(rival, environment))
        for _ in range(pairs)
    ]
    return {
        "ours": statistics.median(SIZE / 1e3 / ours for ours, _ in times),
        "theirs": statistics.median(SIZE / 1e3 / theirs for _, theirs in times),
        "ratio": statistics.median(theirs / ours for ours, theirs in times),
    }
