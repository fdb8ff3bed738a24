"""The stages of scripts/gpu-check. Each is a function that lists its runs, and a row of STAGES.

A program that sw_gpu_test builds is in `tests` and `processes` without being named here.
"""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import gpu_machine
import perf_json
from gpu_machine import ROOT, Machine
from gpu_runs import Figure, Run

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
NCCL_SHARES_GPUS = 23000  # from this version on

# The settings that move a guessed threshold, with values to try on a collective and its sizes.
SMS_AND_SLOTS = {"SW_MAX_SMS": "4 8 16", "SW_GPU_STAGING": "8M 32M 512M"}
SWEEPS = [
    ("all_reduce", "-b 16K -e 1M -f 2", {"SW_ALGO": "oneshot twoshot"}),
    ("all_reduce", "-b 2M -e 32M -f 16", SMS_AND_SLOTS),
    ("all_gather", "-b 2M -e 32M -f 16", SMS_AND_SLOTS),
]

Points = list[perf_json.Point]
Times = dict[str, float]  # of one size, in microseconds, by the label of the run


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


def with_figures(m: Machine, run: Run, figures_of: Callable[[Points], list[Figure]]) -> Run:
    """`figures_of` gets the out-of-place rows, which are timed on random values."""
    path = m.scratch / "timings.json"
    return replace(
        run,
        command=[*run.command, "--json", path],
        figures=lambda: figures_of(perf_json.load(path).points["out_of_place"]),
    )


def compared(
    m: Machine, runs: dict[str, Run], figures_of: Callable[[str, Times], list[Figure]]
) -> list[Run]:
    """As each run ends, `figures_of` gets each size that the first has timed, with its times."""
    times: dict[int, Times] = {}

    def add(label: str, points: Points) -> list[Figure]:
        for point in points:
            times.setdefault(point.size, {})[label] = point.ours.time_us
        known = (size for size in times if next(iter(runs)) in times[size])
        return [f for size in known for f in figures_of(perf_json.size_text(size), times[size])]

    return [with_figures(m, run, partial(add, label)) for label, run in runs.items()]


def on_our_library(m: Machine, run: Run) -> Run:
    """Programs may find NVIDIA's by a path of their own, so ours must show that it has started."""
    env = {"LD_PRELOAD": str(m.our_nccl), "SW_DEBUG": "info"}
    return replace(run, env=run.env | env, needs=[*run.needs, "has started"])


def with_path(name: str, folder: Path) -> dict[str, str]:
    return {name: ":".join(filter(None, [str(folder), os.environ.get(name)]))}


def python_with(*packages: str) -> str:
    python = gpu_machine.client_python()
    for name in packages:
        if not gpu_machine.find_package(name):
            raise SkipError(f"{python} has no {name}; set TEST_PYTHON")
    return python


def rank_count(m: Machine, on_one: int = 2) -> int:
    return min(len(m.gpus), 8) if len(m.gpus) > 1 else on_one


def test_programs(m: Machine, ranks: str) -> list[Run]:
    """`ranks` chooses among their cases; see tests/support/job.h. Processes that share a GPU take
    turns of milliseconds, so those may not all finish."""
    listing = m.build / "tests/gpu-tests.txt"
    runs = []
    for line in listing.read_text().splitlines():
        name, arguments, settings = line.split("|")
        env = dict(entry.split("=", 1) for entry in settings.split(";") if entry)
        command = [str(m.build / f"tests/bin/test_gpu_{name}"), *filter(None, arguments.split(";"))]
        env |= {"TEST_RANKS": ranks, "TEST_SEEDS": "0"}
        runs.append(Run(name, command, env, has_cases=True, may_be_slow=ranks != "one_process"))
    return runs


def largest_size(m: Machine) -> int:
    """Far beyond any cache, if 8 ranks can have four such buffers on one GPU."""
    return min(256 << 20, 1 << (min(gpu.memory_size for gpu in m.gpus) // 64).bit_length() - 1)


def simulator_test(m: Machine, name: str) -> Run:
    program = m.build / f"tests/bin/test_gpusim_{name}"
    if not program.exists():
        raise SkipError(f"{program.name} is not built; it needs x86-64 and CUDA 13")
    return Run(name, [program], has_cases=True)


def hardware(m: Machine) -> list[Run]:
    return [simulator_test(m, "hardware")]


def driver(m: Machine) -> list[Run]:
    """A case that hangs must leave time for the rest."""
    env = {} if m.simulated else {"TEST_DEADLINE_S": "10"}
    runs = (simulator_test(m, name) for name in ("streams", "memory", "faults"))
    return [replace(run, env=env, tests_driver=True, may_be_slow=True) for run in runs]


tests = partial(test_programs, ranks="one_process")
processes = partial(test_programs, ranks="processes")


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


def framework(name: str, packages: str, m: Machine) -> list[Run]:
    """On the simulator, which cannot host the CUDA runtime, the same program uses the CPU."""
    command = [python_with(name, *packages.split()), str(ROOT / "tests/python/clients.py"), name]
    if m.simulated:
        run = Run(f"{name} on the CPU", [*command, "--cpu"])
        return [on_our_library(m, run) if name == "cupy" else run]
    cpu_build = "not compiled with CUDA|not in the list of known backends"
    return [on_our_library(m, Run(name, command, may_be_slow=True, excuse=cpu_build))]


def bandwidth_run(m: Machine, ranks: int, registration: int) -> Run:
    def figures_of(points: Points) -> list[Figure]:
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
    return on_one_gpu(with_figures(m, perf(m, f"all_reduce {flags}"), figures_of))


def latency_run(m: Machine, ranks: int, **env: str) -> Run:
    def figures_of(points: Points) -> list[Figure]:
        time_us = points[0].ours.time_us
        what = f"all-reduce of 1 KiB in a graph, {ranks} ranks on one GPU"
        what += "".join(f", {name}={value}" for name, value in env.items())
        return [Figure(what, f"{time_us:.2f} us", f"under {LATENCY_US} us", time_us < LATENCY_US)]

    run = perf(m, f"all_reduce -t {ranks} -G 1 {sizes(m, '-b 1K -e 1K')}", **env)
    return on_one_gpu(with_figures(m, run, figures_of))


def timings(m: Machine) -> list[Run]:
    runs = []
    for ranks in (2, 8, 4):
        runs += [latency_run(m, ranks), latency_run(m, ranks, SW_GRAPH_MIXING="0")]
        runs += [bandwidth_run(m, ranks, registration) for registration in (2, 0)]
    return [*runs, perf(m, f"all_reduce -t 4 -G 1 {sizes(m, '-b 1K -e 64M -f 4 --rounds 7')}")]


def nccl_run(m: Machine, library: Path, flags: str) -> Run:
    def figures_of(points: Points) -> list[Figure]:
        figures = []
        for small, target in ((True, SMALL_RATIO), (False, LARGE_RATIO)):
            ratios = [(p.ratio or 0, p.size) for p in points if (p.size <= SMALL_SIZE) == small]
            if not ratios:
                continue
            least, size = min(ratios)
            what = (
                f"all-reduce {'up to' if small else 'above'} 1 MiB, {flags}: NCCL's time over ours"
            )
            measured = f"{least:.2f} at worst, at {perf_json.size_text(size)}"
            figures.append(Figure(what, measured, str(target), least >= target))
        return figures

    sweep = sizes(m, f"-b 1K -e {largest_size(m)} -f 4 --rounds 11")
    run = with_figures(m, perf(m, f"all_reduce {flags} {sweep}", "--nccl", library), figures_of)
    if m.simulated:
        return run
    return replace(run, needs=["is NVIDIA's"], excuse="needs a later NCCL")


def other_nccl(m: Machine) -> Path:
    if m.simulated:  # NVIDIA's cannot run there, so a copy of ours stands in
        return Path(shutil.copy(m.our_nccl, m.scratch))
    if library := m.nccl or gpu_machine.find_nccl():
        return library
    raise SkipError("NVIDIA's libnccl.so.2 was not found; name it with --nccl")


def nccl(m: Machine) -> list[Run]:
    if len(m.gpus) < 2:
        raise SkipError("it needs a GPU for each rank, and there is one")
    library, gpus = other_nccl(m), rank_count(m)
    return [nccl_run(m, library, f"-g {gpus} {flags}") for flags in ("-G 1", "-G 1 -R 2", "-G 0")]


def nccl_one_gpu(m: Machine) -> list[Run]:
    """Two ranks are what NCCL's defaults allow on a GPU. It calls this experimental, so it has
    processes of its own, whose failure or hang is not ours."""
    library = other_nccl(m)
    version = gpu_machine.nccl_version(library)
    if version < NCCL_SHARES_GPUS and not m.simulated:
        raise SkipError(f"{library} has version {version}; name NCCL 2.30 or later with --nccl")
    env = {"LD_PRELOAD": str(library), "NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_RAS_ENABLE": "0"}
    # Connecting allocates, which could wait for the other rank's kernel.
    env["NCCL_RUNTIME_CONNECT"] = "0"

    def figures_of(collective: str, size: str, times: Times) -> list[Figure]:
        what = f"{collective} of {size} in a graph, 2 ranks on one GPU"
        measured = ", ".join(f"{label} {time_us:.1f} us" for label, time_us in times.items())
        return [Figure(what, measured)]

    runs, flags = [], f"-t 2 -G 1 {sizes(m, '-b 1K -e 32M -f 32 --rounds 5')}"
    for collective in ("all_reduce", "all_gather", "reduce_scatter", "alltoall"):
        ours = on_one_gpu(perf(m, f"{collective} {flags}"))
        theirs = replace(ours, name=f"NCCL's {ours.name}", env=ours.env | env, may_be_slow=True)
        theirs = replace(theirs, needs=[f"NCCL API {version};"], excuse="^sw-perf: ")
        runs += compared(
            m, {"ours": ours, f"NCCL {version}": theirs}, partial(figures_of, collective)
        )
    return runs


def sweeps(m: Machine) -> list[Run]:
    ranks = rank_count(m, on_one=4)

    def figures_of(collective: str, size: str, times: Times) -> list[Figure]:
        figures = []
        for name in dict.fromkeys(label.split("=")[0] for label in times if "=" in label):
            best_us, best = min((t, label) for label, t in times.items() if label.startswith(name))
            what = f"{collective} of {size}, {ranks} ranks, by {name}"
            measured = f"default {times['default']:.1f} us; best setting {best_us:.1f} us"
            figures.append(Figure(what, f"{measured}, with {best.split('=')[1]}"))
        return figures

    runs = []
    for collective, flags, settings in SWEEPS:
        arguments = f"{collective} -t {ranks} -G 1 {sizes(m, f'{flags} --rounds 5')}"
        variants = {"default": perf(m, arguments)}
        for name, values in settings.items():
            for value in values.split()[: 1 if m.simulated else None]:
                variants[f"{name}={value}"] = perf(m, arguments, **{name: value})
        runs += compared(m, variants, partial(figures_of, collective))
    return [replace(run, may_be_slow=True) for run in runs]


def moe(m: Machine) -> list[Run]:
    """DeepSeek-V3's shape when decoding, and one batch of prefill."""
    shapes = ("--mode all --tokens 128", "--mode all --tokens 128 --fp8 1", "--tokens 1024")
    flags = f"--gpu 1 -t {rank_count(m)} --routing uniform"
    return [
        perf(m, f"moe {flags} {shape} {SMALL_MOE if m.simulated else '--rounds 3'}")
        for shape in shapes
    ]


def rmsnorm_run(m: Machine, ranks: int, flags: str) -> Run:
    row_size = 2 * (256 if m.simulated else FUSED_HIDDEN)

    def figures_of(points: Points) -> list[Figure]:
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
    return with_figures(m, perf(m, f"rmsnorm -t {ranks} -G 1 {flags} {shape}"), figures_of)


def fusion(m: Machine) -> list[Run]:
    """The tests of fusion are in `tests` and `processes`."""
    ranks = rank_count(m)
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
    pairs = [run for run in test_programs(m, "pairs") if run.name in chosen]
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
    env = with_path("LD_LIBRARY_PATH", m.our_nccl.parent)
    needs = ["Out of bounds values : 0 OK"]
    return [
        on_our_library(m, Run(f"{path.name} {flags}", [path, *flags.split()], env, needs=needs))
        for path in sorted(m.nccl_tests.glob("*_perf"))
    ]


def pytorch(m: Machine) -> list[Run]:
    if m.simulated:
        raise SkipError("it needs the CUDA runtime, and so a real GPU")
    command = [python_with("torch"), str(ROOT / "tests/python/cuda_stages.py"), "--backend"]
    env = with_path("PYTHONPATH", m.build / "python")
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
    "driver": Stage(driver, 30, "the simulator's own tests, on this driver"),
    "graphs": Stage(graphs, 30, "each collective, replayed in a graph", needs_hardware=False),
    "timings": Stage(timings, 55, "the speed targets on one GPU"),
    "tests": Stage(tests, 70, "the GPU tests whose ranks share a process", needs_hardware=False),
    "nccl": Stage(nccl, 50, "NVIDIA's NCCL side by side"),
    "nccl-1gpu": Stage(nccl_one_gpu, 25, "NCCL 2.30 or later beside ours, with ranks on one GPU"),
    "sweeps": Stage(sweeps, 40, "the one-shot limit, blocks and slot sizes, beside the defaults"),
    "moe": Stage(moe, 25, "timings of MoE dispatch and combine"),
    "fusion": Stage(fusion, 25, "timings of all-reduce + RMSNorm, and the cuBLAS example"),
    "clients": Stage(clients, 15, "programs written for NCCL", needs_hardware=False),
    "cupy": Stage(partial(framework, "cupy", ""), 15, "CuPy on our library"),
    "jax": Stage(partial(framework, "jax", ""), 25, "JAX on our library"),
    "transformers": Stage(
        partial(framework, "transformers", "torch accelerate"), 35, "its tensor parallelism, too"
    ),
    "nccl-tests": Stage(nccl_tests, 30, "unmodified nccl-tests on our library"),
    "sanitizer": Stage(sanitizer, 40, "compute-sanitizer"),
    "pytorch": Stage(pytorch, 80, "CUDA tensors on both backends"),
    "processes": Stage(
        processes, 60, "the GPU tests with a process for each rank", needs_hardware=False
    ),
}
