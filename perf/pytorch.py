"""Times the PyTorch backend beside Gloo, in the same processes, taking turns, and checks results.

Run it as: scripts/python perf/pytorch.py all_reduce all_gather reduce_scatter all_to_all
"""

import argparse
import ctypes
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from switchyard import compiler
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples" / "pytorch"))

Groups = dict[str, dist.ProcessGroup]
CPU = torch.device("cpu")
KIB, MIB = 1 << 10, 1 << 20
ROUND_S = 0.02
TURN_S = 0.003  # so short that both sides of a pair find the cores in the same place
SCATTERING = ("reduce_scatter", "all_to_all")

# PyTorch has renamed these, and warns in every call of the old names.
all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def data(rank: int, count: int) -> Tensor:
    return (torch.arange(count, dtype=torch.int32) % 251 + rank).float()


class Collective:
    """One collective at one size, which is that of its larger tensor."""

    def __init__(self, name: str, size: int) -> None:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        block = max(size // 4 // ranks, 1)
        count = {"all_reduce": size // 4, "all_gather": block}.get(name, block * ranks)
        inputs = [data(other, count) for other in range(ranks)]
        own = slice(rank * block, (rank + 1) * block)
        self.name, self.original = name, inputs[rank]
        parts = [tensor[own] for tensor in inputs] if name in SCATTERING else inputs
        self.expected = sum(parts) if "reduce" in name else torch.cat(parts)
        self.input = self.original.clone()
        self.output = self.input if name == "all_reduce" else torch.zeros_like(self.expected)
        self.function, self.arguments = {
            "all_reduce": (dist.all_reduce, (self.input,)),
            "all_gather": (all_gather, (self.output, self.input)),
            "reduce_scatter": (reduce_scatter, (self.output, self.input)),
            "all_to_all": (dist.all_to_all_single, (self.output, self.input)),
        }[name]

    def check(self, group: dist.ProcessGroup) -> None:
        self.output.zero_()
        self.input.copy_(self.original)
        self.function(*self.arguments, group=group)
        if not torch.equal(self.output, self.expected):
            raise SystemExit(f"{self.name} is wrong on {dist.get_backend(group)}")

    def time(self, group: dist.ProcessGroup, calls: int) -> float:
        """Seconds a call, on the slowest rank."""
        function, arguments = self.function, self.arguments
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments, group=group)
        return slowest(time.perf_counter() - start) / calls


def slowest(seconds: float) -> float:
    tensor = torch.tensor([seconds], dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return float(tensor)


def time_collective(name: str, groups: Groups, flags: argparse.Namespace) -> None:
    say(f"{name}, {flags.ranks} ranks\n     bytes  switchyard µs     gloo µs   ratio")
    for size in (8 * 8**step for step in range(9) if 8 * 8**step <= flags.largest * MIB):
        collective = Collective(name, size)
        calls, times = {}, {backend: list[float]() for backend in groups}
        for backend, group in groups.items():
            collective.check(group)
            calls[backend] = math.ceil(ROUND_S / collective.time(group, 3 if size < MIB else 1))
        for _ in range(flags.rounds):
            for backend, group in groups.items():
                times[backend].append(collective.time(group, calls[backend]))
        for group in groups.values():
            collective.check(group)
        ours, gloos = (statistics.median(times[backend]) * 1e6 for backend in groups)
        say(f"{size:10}{ours:15.1f}{gloos:12.1f}{gloos / ours:8.1f}")


def join_vllm(library: Path) -> int:
    """The handle of vLLM's collectives in shared memory, with one thread."""
    torch.ops.load_library(library)
    name = f"switchyard-perf-{os.getppid()}"
    handle: int = torch.ops._C.init_shm_manager(name, dist.get_world_size(), dist.get_rank(), 1)
    dist.barrier()
    torch.ops._C.join_shm_manager(handle, name)
    dist.barrier()
    return handle


def time_vllm(_: str, groups: Groups, flags: argparse.Namespace) -> None:
    """Both operators sum in place, and are called as an engine would call them."""
    ours, theirs = torch.ops.switchyard.all_reduce_.default, join_vllm(flags.vllm_shm)
    vllms, name = torch.ops._C.shm_allreduce.default, groups["switchyard"].group_name
    sides: dict[str, Callable[[Tensor], None]] = {
        "switchyard": lambda x: ours(x, name),
        "vLLM": lambda x: vllms(theirs, x),
    }

    def seconds(side: str, x: Tensor, calls: int) -> float:
        call = sides[side]
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call(x)
        return slowest(time.perf_counter() - start) / calls

    def check(count: int) -> None:
        # bf16 holds these sums exactly, which matters since vLLM truncates on some CPUs.
        inputs = [(data(rank, count) % 16).bfloat16() for rank in range(flags.ranks)]
        for side, call in sides.items():
            call(x := inputs[dist.get_rank()].clone())
            if not torch.equal(x, torch.stack(inputs).sum(0)):
                raise SystemExit(f"{side}'s all-reduce is wrong")

    say(f"bf16 all-reduce, {flags.ranks} ranks\n     bytes  switchyard µs     vLLM µs   ratio")
    for size in (8 * KIB, 256 * KIB, 8 * MIB):
        with torch.inference_mode():
            x = torch.zeros(size // 2, dtype=torch.bfloat16)
            check(len(x))
            calls = math.ceil(TURN_S / min(seconds(side, x, 10) for side in sides))
            turns = [[seconds(side, x, calls) for side in sides] for _ in range(20 * flags.rounds)]
            check(len(x))
        our_us, their_us = (statistics.median(side) * 1e6 for side in zip(*turns, strict=True))
        ratio = statistics.median(second / first for first, second in turns)
        say(f"{size:10}{our_us:15.1f}{their_us:12.1f}{ratio:8.2f}")


def time_generation(_: str, groups: Groups, flags: argparse.Namespace) -> None:
    import generate
    import launched
    import llama

    shard = llama.Shard(llama.Checkpoint(launched.MODEL), CPU)
    prompts = generate.encode(launched.MODEL, generate.PROMPT)
    rates, tokens = {backend: list[float]() for backend in groups}, {}
    for _round in range(flags.rounds):
        for backend, shard.group in groups.items():
            with torch.inference_mode():
                tokens[backend], rate = generate.generate(shard, prompts, 16)
            rates[backend].append(rate)
        if not torch.equal(*tokens.values()):
            raise SystemExit("the backends generate different tokens")
    ours, gloos = map(statistics.median, rates.values())
    say(
        f"generation, {flags.ranks} ranks: {ours:.1f} tokens/s on switchyard, {gloos:.1f} on gloo; "
        f"ratio {ours / gloos:.2f}"
    )


def time_training(mode: str, groups: Groups, flags: argparse.Namespace) -> None:
    import launched
    import train

    warm_up = 2  # DDP rebuilds its buckets in the second step.
    runs = [
        train.train(launched.MODEL, mode, warm_up + flags.rounds, CPU, group)
        for group in groups.values()
    ]
    times: list[list[float]] = [[] for _ in runs]
    for _step in range(warm_up + flags.rounds):
        losses = []
        for run, record in zip(runs, times, strict=True):
            dist.barrier()
            loss, seconds = next(run)
            losses.append(loss)
            record.append(slowest(seconds))
        if not math.isclose(losses[0], losses[1], rel_tol=1e-3):
            raise SystemExit(f"the backends' losses differ: {losses}")
    ours, gloos = (statistics.median(record[warm_up:]) for record in times)
    say(
        f"{mode}, {flags.ranks} ranks: {ours:.2f} s a step on switchyard, {gloos:.2f} on gloo; "
        f"ratio {gloos / ours:.2f}"
    )


def time_moe(_: str, groups: Groups, flags: argparse.Namespace) -> None:
    import pytorch_moe

    for line in pytorch_moe.compare(groups["gloo"], flags.tokens, flags.rounds, slowest):
        say(line)


CASES: dict[str, Callable[[str, Groups, argparse.Namespace], None]] = {
    **dict.fromkeys(("all_reduce", "all_gather", "reduce_scatter", "all_to_all"), time_collective),
    "vllm": time_vllm,
    "generate": time_generation,
    "ddp": time_training,
    "fsdp": time_training,
    "moe": time_moe,
}


def keep_freed_memory() -> None:
    """Otherwise page faults weigh on Gloo's temporary buffers, and on the gradients."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_trim_threshold, -1)
    libc.mallopt(m_mmap_max, 0)


def be_rank(rank: int, folder: str, flags: argparse.Namespace) -> None:
    store = dist.FileStore(f"{folder}/store", flags.ranks)
    dist.init_process_group("switchyard", store=store, rank=rank, world_size=flags.ranks)
    groups = {backend: dist.new_group(backend=backend) for backend in ("switchyard", "gloo")}
    for name in flags.cases:
        CASES[name](name, groups, flags)
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="of which the median is reported")
    parser.add_argument("--largest", type=float, default=128, help="message size, in MiB")
    parser.add_argument("--tokens", type=int, nargs="+", default=[128, 4096], help="a rank, in moe")
    parser.add_argument(
        "--vllm-shm",
        type=Path,
        default=Path(sys.prefix, "lib", "vllm_shm.so"),
        help="vLLM's operators for shared memory, which scripts/python --engines has",
    )
    flags = parser.parse_args()
    if "vllm" in flags.cases and not flags.vllm_shm.exists():
        parser.error(f"there is no {flags.vllm_shm}; use scripts/python --engines, or --vllm-shm")
    if min(flags.ranks, flags.rounds, *flags.tokens) < 1:
        parser.error("--ranks, --rounds and --tokens must be 1 or more")
    os.environ.update(
        SW_SOCKET_IFNAME="=lo", GLOO_SOCKET_IFNAME="lo", HF_HUB_DISABLE_PROGRESS_BARS="1"
    )
    torch.set_num_threads(1)  # as torchrun does
    keep_freed_memory()
    compiler.binding()
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=be_rank, args=(r, folder, flags)) for r in range(flags.ranks)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    sys.exit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main()
