"""The stages of scripts/gpu-check. Each is a function that lists its runs, and a row of STAGES.

A program that sw_gpu_test builds is in `tests` and `processes` without being named here.
"""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import gpu_machine
import perf_json
from gpu_machine import Machine
from gpu_runs import Figure, Run

ROOT = Path(__file__).resolve().parent.parent
COLLECTIVES = (
    "all_reduce reduce_scatter all_gather broadcast reduce alltoall gather scatter sendrecv"
)
ONCE = "-n 2 -w 1 --rounds 1"
SMALL_MOE = f"--tokens 16 --hidden 256 --experts 8 --top_k 3 {ONCE}"
LEAN = {"SW_GPU_STAGING": "256K", "SW_MAX_SMS": "2"}  # the simulator is slow to clear and run more

COPY_SHARE = 0.8
LATENCY_US = 5
SMALL_SIZE, SMALL_RATIO, LARGE_RATIO = 1 << 20, 2, 1
FUSED_HIDDEN, TOKENWEAVE_US = 8192, 75.4

Points = list[perf_json.Point]


class SkipError(Exception):
    """The stage cannot run here, for this reason."""


def perf(m: Machine, arguments: str, *more: str | Path, **env: str) -> Run:
    """A run of sw-perf."""
    name = " ".join([*(f"{k}={v}" for k, v in env.items()), arguments])
    lean = LEAN if m.simulated else {"SW_TIMEOUT": "10s"}
    return Run(name, [m.build / "bin/sw-perf", *arguments.split(), *more], lean | env)


def sizes(m: Machine, flags: str) -> str:
    """The simulator rehearses a command with next to no work."""
    return f"-b 1K -e 1K {ONCE}" if m.simulated else flags


def on_one_gpu(run: Run) -> Run:
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return replace(run, env=run.env | {"CUDA_VISIBLE_DEVICES": first})


def with_figures(m: Machine, run: Run, judge: Callable[[Points], list[Figure]]) -> Run:
    """`judge` gets the out-of-place rows, which are timed on random values."""
    path = m.scratch / "timings.json"
    return replace(
        run,
        command=[*run.command, "--json", path],
        figures=lambda: judge(perf_json.load(path).points["out_of_place"]),
    )


def test_programs(m: Machine, ranks: str) -> list[Run]:
    """`ranks` chooses among their cases; see tests/support/job.h."""
    listing = m.build / "tests/gpu-tests.txt"
    runs = []
    for line in listing.read_text().splitlines():
        name, arguments, settings = line.split("|")
        env = dict(entry.split("=", 1) for entry in settings.split(";") if entry)
        command = [str(m.build / f"tests/bin/test_gpu_{name}"), *filter(None, arguments.split(";"))]
        runs.append(
            Run(name, command, env | {"TEST_RANKS": ranks, "TEST_SEEDS": "0"}, has_cases=True)
        )
    return runs


def largest_size(m: Machine) -> int:
    """Far beyond any cache, if 8 ranks can have four such buffers on one GPU."""
    return min(256 << 20, 1 << (min(gpu.memory_size for gpu in m.gpus) // 64).bit_length() - 1)


def hardware(m: Machine) -> list[Run]:
    program = m.build / "tests/bin/test_gpusim_hardware"
    if not program.exists():
        raise SkipError("test_gpusim_hardware is not built; it needs x86-64 and CUDA 13")
    return [Run("the PTX of hardware.cuh", [program], has_cases=True)]


def tests(m: Machine) -> list[Run]:
    return test_programs(m, "one_process")


def processes(m: Machine) -> list[Run]:
    """Processes that share a GPU take turns of milliseconds, so these may not all finish."""
    return [replace(run, may_be_slow=True) for run in test_programs(m, "processes")]


def graphs(m: Machine) -> list[Run]:
    """Each graph is replayed on three sets of new values."""
    flags = f"-t 4 -G 2 -c 3 {sizes(m, f'-b 8 -e 8M -f 32 {ONCE}')}"
    return [perf(m, f"{name} {flags}") for name in (*COLLECTIVES.split(), "all_reduce -R 2")]


def clients(m: Machine) -> list[Run]:
    env, folder = LEAN if m.simulated else {}, ROOT / "tests/nccl"
    runs = [Run("pynccl's calls", [sys.executable, folder / "pynccl_test.py", m.our_nccl], env)]
    program = m.build / "tests/bin/nvidia_nccl_client"
    if program.exists():
        command = [folder / "nvidia.sh", program, m.our_nccl.parent]
        runs.append(Run("a program linked with NVIDIA's NCCL", command, env))
    return runs


def bandwidth_run(m: Machine, ranks: int, registration: int) -> Run:
    def judge(points: Points) -> list[Figure]:
        point = points[-1]
        share = point.ratio or 0
        rate = 2 * ranks * point.size / point.ours.time_us / 1e3
        memory = "windows" if registration else "unregistered"
        what = (
            f"all-reduce of {perf_json.size_text(point.size)}, {ranks} ranks on one GPU, {memory}"
        )
        measured = f"{rate:.0f} GB/s, {share:.1%} of the copy's"
        return [Figure(what, measured, f"{COPY_SHARE:.0%}", share >= COPY_SHARE)]

    size = largest_size(m)
    flags = f"-t {ranks} -R {registration} --vs copy {sizes(m, f'-b {size} -e {size}')}"
    return on_one_gpu(with_figures(m, perf(m, f"all_reduce {flags}"), judge))


def latency_run(m: Machine, ranks: int, **env: str) -> Run:
    def judge(points: Points) -> list[Figure]:
        time_us = points[0].ours.time_us
        what = f"all-reduce of 1 KiB in a graph, {ranks} ranks on one GPU"
        what += "".join(f", {name}={value}" for name, value in env.items())
        return [Figure(what, f"{time_us:.2f} us", f"under {LATENCY_US} us", time_us < LATENCY_US)]

    run = perf(m, f"all_reduce -t {ranks} -G 1 {sizes(m, '-b 1K -e 1K')}", **env)
    return on_one_gpu(with_figures(m, run, judge))


def timings(m: Machine) -> list[Run]:
    runs = []
    for ranks in (2, 8, 4):
        runs += [latency_run(m, ranks), latency_run(m, ranks, SW_GRAPH_MIXING="0")]
        runs += [bandwidth_run(m, ranks, registration) for registration in (2, 0)]
    return [*runs, perf(m, f"all_reduce -t 4 -G 1 {sizes(m, '-b 1K -e 64M -f 4 --rounds 7')}")]


def nccl_run(m: Machine, library: Path, flags: str) -> Run:
    def judge(points: Points) -> list[Figure]:
        figures = []
        for small, target in ((True, SMALL_RATIO), (False, LARGE_RATIO)):
            least, size = min(
                (p.ratio or 0, p.size) for p in points if (p.size <= SMALL_SIZE) == small
            )
            what = (
                f"all-reduce {'up to' if small else 'above'} 1 MiB, {flags}: NCCL's time over ours"
            )
            measured = f"{least:.2f} at worst, at {perf_json.size_text(size)}"
            figures.append(Figure(what, measured, str(target), least >= target))
        return figures

    sweep = sizes(m, f"-b 1K -e {largest_size(m)} -f 4 --rounds 11")
    run = with_figures(m, perf(m, f"all_reduce {flags} {sweep}", "--nccl", library), judge)
    if m.simulated:
        return run
    return replace(run, needs=["is NVIDIA's"], excuse="needs a later NCCL")


def nccl(m: Machine) -> list[Run]:
    if len(m.gpus) < 2:
        raise SkipError("NCCL needs a GPU for each rank, and there is one")
    if m.simulated:  # NVIDIA's cannot run there, so a copy of ours stands in
        library: Path | None = Path(shutil.copy(m.our_nccl, m.scratch))
    else:
        library = m.nccl or gpu_machine.find_nccl()
    if not library:
        raise SkipError("NVIDIA's libnccl.so.2 was not found; name it with --nccl")
    gpus = min(len(m.gpus), 8)
    return [nccl_run(m, library, f"-g {gpus} {flags}") for flags in ("-G 1", "-G 1 -R 2", "-G 0")]


def moe(m: Machine) -> list[Run]:
    """DeepSeek-V3's shape when decoding, and one batch of prefill."""
    shapes = ("--mode all --tokens 128", "--mode all --tokens 128 --fp8 1", "--tokens 1024")
    ranks = max(2, min(len(m.gpus), 8))
    flags = f"--gpu 1 -t {ranks} --routing uniform"
    return [
        perf(m, f"moe {flags} {shape} {SMALL_MOE if m.simulated else '--rounds 3'}")
        for shape in shapes
    ]


def rmsnorm_run(m: Machine, ranks: int, flags: str) -> Run:
    row_size = 2 * (256 if m.simulated else FUSED_HIDDEN)

    def judge(points: Points) -> list[Figure]:
        figures = []
        for point in points:
            tokens, time_us = point.size // row_size, point.ours.time_us
            what = f"all-reduce + RMSNorm of {tokens} x {FUSED_HIDDEN}, {ranks} ranks, {flags}"
            measured = f"{time_us:.1f} us, {point.ratio or 0:.2f} times as fast as unfused"
            # TokenWeave's figure is for this case alone.
            if (tokens, len(m.gpus), flags) == (1024, 8, "-R 2 --sharded 1"):
                target = f"under {TOKENWEAVE_US} us on H100s"
                figures.append(Figure(what, measured, target, time_us < TOKENWEAVE_US))
            elif tokens in (1, 1024):
                figures.append(Figure(what, measured))
        return figures

    shape = f"-d bf16 --hidden {row_size // 2} {sizes(m, '-e 64M -f 4 --rounds 7')}"
    return with_figures(m, perf(m, f"rmsnorm -t {ranks} -G 1 {flags} {shape}"), judge)


def fusion(m: Machine) -> list[Run]:
    """The tests of fusion are in `tests` and `processes`."""
    ranks = max(2, min(len(m.gpus), 8))
    runs = [rmsnorm_run(m, ranks, f"-R {r} --sharded {s}") for r in (2, 0) for s in (1, 0)]
    example = m.build / "bin/gemm_overlap_cublas"
    if example.exists() and not m.simulated:
        env = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29533"}
        runs.append(Run("the cuBLAS example, on one rank", [example], env | {"SW_TIMEOUT": "10s"}))
    return runs


def sanitizer(m: Machine) -> list[Run]:
    """The tool may run a process's kernels one at a time, so no two ranks here share a process."""
    lone = [
        perf(m, f"{call} --gpu 1 -d bf16 -u 1 {sizes(m, f'-b 6 -e 400K -f 255 {ONCE}')}")
        for call in ("sendrecv", "all_reduce -o mulsum")
    ]
    lone.append(perf(m, f"moe --gpu 1 --mode all --routing uniform {SMALL_MOE}"))
    if m.simulated:
        return lone
    program = gpu_machine.find_sanitizer()
    if not program:
        raise SkipError("compute-sanitizer is not on the PATH, nor in CUDA_HOME")

    def under(tool: str, run: Run) -> Run:
        # The library finds out what a GPU can do by trying, so failed calls are no fault.
        flags = f"--tool {tool} --target-processes all --report-api-errors no --error-exitcode 9"
        command = [program, *flags.split(), *run.command]
        name = f"{tool}: {run.name}"
        return replace(run, name=name, command=command, excuse="Device not supported")

    chosen = ("stream_tuned", "stream_collectives", "moe_random", "fusion_rmsnorm")
    pairs = [replace(r, may_be_slow=True) for r in test_programs(m, "pairs") if r.name in chosen]
    runs = [under("memcheck", run) for run in lone]
    runs += [under(tool, run) for tool in ("racecheck", "synccheck") for run in lone[1:]]
    return runs + [under("memcheck", run) for run in pairs]


def nccl_tests(m: Machine) -> list[Run]:
    if not m.nccl_tests:
        raise SkipError("no folder was given with --nccl-tests")
    if m.simulated:
        raise SkipError("they need the CUDA runtime, and so a real GPU")
    # They give each rank a GPU of its own, and hypercube_perf wants a power of two.
    gpus = 1 << min(len(m.gpus), 8).bit_length() - 1
    flags = f"-g {gpus} -b 8 -e 32M -f 16 -n 5 -w 2"
    paths = [str(m.our_nccl.parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    env = {"LD_PRELOAD": str(m.our_nccl), "LD_LIBRARY_PATH": ":".join(paths), "SW_DEBUG": "info"}
    # Only our library logs the second.
    needs = ["Out of bounds values : 0 OK", "has started"]
    return [
        Run(f"{program.name} {flags}", [program, *flags.split()], env, needs=needs)
        for program in sorted(m.nccl_tests.glob("*_perf"))
    ]


def pytorch(m: Machine) -> list[Run]:
    if m.simulated:
        raise SkipError("it needs the CUDA runtime, and so a real GPU")
    python = gpu_machine.torch_python()
    if not gpu_machine.find_package("torch"):
        raise SkipError(f"{python} has no PyTorch; set TEST_PYTHON")
    command = [python, str(ROOT / "tests/python/cuda_stages.py"), "--backend"]
    paths = [str(m.build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": ":".join(paths)}
    return [
        Run(f"backend {name}", [*command, name], env | more, has_cases=True, may_be_slow=True)
        # Ours compiles its binding first, so it goes last and gets the time that is left.
        for name, more in (("nccl", {"LD_PRELOAD": str(m.our_nccl)}), ("switchyard", {}))
    ]


@dataclass(frozen=True)
class Stage:
    plan: Callable[[Machine], list[Run]]
    weight: int  # its share of the time; about the seconds that it should need
    about: str
    needs_hardware: bool = True  # on the simulator it is "skipped" at best


# What tells most for its time comes first.
STAGES = {
    "hardware": Stage(hardware, 25, "the PTX that the simulator replaces"),
    "graphs": Stage(graphs, 30, "each collective, replayed in a graph", needs_hardware=False),
    "timings": Stage(timings, 55, "the speed targets on one GPU"),
    "tests": Stage(tests, 70, "the GPU tests whose ranks share a process", needs_hardware=False),
    "nccl": Stage(nccl, 50, "NVIDIA's NCCL side by side"),
    "moe": Stage(moe, 25, "timings of MoE dispatch and combine"),
    "fusion": Stage(fusion, 25, "timings of all-reduce + RMSNorm, and the cuBLAS example"),
    "clients": Stage(clients, 15, "programs written for NCCL", needs_hardware=False),
    "nccl-tests": Stage(nccl_tests, 30, "unmodified nccl-tests on our library"),
    "sanitizer": Stage(sanitizer, 40, "compute-sanitizer"),
    "pytorch": Stage(pytorch, 80, "CUDA tensors on both backends"),
    "processes": Stage(
        processes, 60, "the GPU tests with a process for each rank", needs_hardware=False
    ),
}
