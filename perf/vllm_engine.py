"""Times vLLM on two CPU ranks with the plugin, beside vLLM's own communicator, taking turns.

Run it as: scripts/python --engines perf/vllm_engine.py

It is one engine, in eager mode with a thread a rank, whose communicator is swapped between turns.
vLLM's default is its shared memory where there is AVX-512 or on Arm, and otherwise Gloo. "No
communication" gives wrong tokens: it is the most that any library could reach.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

RANKS = 2
OURS, GLOO, SHM, NONE = "Switchyard", "Gloo", "vLLM's shared memory", "no communication"
HAS_SHM = platform.machine() == "aarch64" or torch.cpu._is_avx512_supported()


class NoCommunication:
    def all_reduce(self, x: Tensor) -> Tensor:
        return x

    def all_gather(self, x: Tensor, dim: int) -> Tensor:
        return torch.cat([x] * RANKS, dim)


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def communicators(group: Any) -> dict[str, Any]:
    from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator

    gloo = dist.new_group(backend="gloo")
    made = {OURS: group.device_communicator, GLOO: CpuCommunicator(gloo, None, gloo, "tp:1")}
    torch.ops.load_library(Path(sys.prefix, "lib", "vllm_shm.so"))
    os.environ["VLLM_DIST_IDENT"] = f"switchyard-perf-{os.getppid()}"
    return {**made, SHM: CpuCommunicator(gloo, None, gloo, "tp:2")}


def in_turns(
    contenders: dict[str, Any], rounds: int, run: Callable[[Any], object]
) -> dict[str, list[float]]:
    """The slower rank's seconds in each round, after one round that warms up."""
    names = list(contenders)
    seconds = torch.zeros(len(names), rounds + 1, dtype=torch.float64)
    for turn in range(rounds + 1):
        for index in ((first + turn) % len(names) for first in range(len(names))):
            dist.barrier()
            start = time.perf_counter()
            run(contenders[names[index]])
            seconds[index, turn] = time.perf_counter() - start
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return dict(zip(names, seconds[:, 1:].tolist(), strict=True))


def report(title: str, seconds: dict[str, list[float]], tokens: int) -> None:
    say(f"\n{title:<42}{'median':>9}   our speed over its: median (least to most)")
    for name, times in seconds.items():
        label = f"{name} (default here)" if name == (SHM if HAS_SHM else GLOO) else name
        line = f"  {label:<40}{tokens / statistics.median(times):9.1f}"
        ratios = [theirs / ours for theirs, ours in zip(times, seconds[OURS], strict=True)]
        if name != OURS:
            line += f"   {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        say(line)


def time_tokens(
    engine: Any, group: Any, contenders: dict[str, Any], batch: int, options: argparse.Namespace
) -> None:
    from vllm import SamplingParams

    prompts = [{"prompt_token_ids": [464 + each, 2068]} for each in range(batch)]
    sampling = SamplingParams(temperature=0, max_tokens=options.tokens, ignore_eos=True)
    tokens = {}

    def run(communicator: Any) -> None:
        group.device_communicator = communicator
        answers = engine.generate(prompts, sampling, use_tqdm=False)
        tokens[communicator] = [each.outputs[0].token_ids for each in answers]
        group.device_communicator = contenders[OURS]

    seconds = in_turns(contenders, options.rounds, run)
    assert tokens[contenders[OURS]] == tokens[contenders[GLOO]], "our tokens are not Gloo's"
    report(f"batch of {batch}, tokens a second", seconds, batch * options.tokens)


def be_rank(options: argparse.Namespace) -> None:
    from vllm import LLM
    from vllm.distributed import get_tp_group

    engine = LLM(
        options.model,
        dtype=options.dtype,
        tensor_parallel_size=RANKS,
        distributed_executor_backend="external_launcher",
        enforce_eager=True,
        skip_tokenizer_init=True,
        seed=0,
        max_model_len=256,
        kv_cache_memory_bytes=1 << 28,
    )
    group = get_tp_group()
    assert dist.get_backend(group.device_group) == "switchyard", "the plugin is not loaded"
    contenders = {**communicators(group), NONE: NoCommunication()}
    say(f"{options.model} in {options.dtype} on {RANKS} ranks, {options.rounds} rounds")
    for batch in options.batches:
        time_tokens(engine, group, contenders, batch, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--tokens", type=int, default=16, help="for each prompt in a turn")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if "RANK" in os.environ:
        be_rank(options)
        return
    launcher = "-m torch.distributed.run --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0"
    launcher += f" --local-addr=127.0.0.1 --nproc-per-node={RANKS}"
    variables = {"SW_PLUGINS": "1", "SW_SOCKET_IFNAME": "lo", "VLLM_LOGGING_LEVEL": "ERROR"}
    command = [sys.executable, *launcher.split(), *sys.argv]
    os.execve(sys.executable, command, {**os.environ, **variables, "OMP_NUM_THREADS": "1"})


if __name__ == "__main__":
    main()
