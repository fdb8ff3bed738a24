"""What the examples share: their common flags, and the start and end of a job under torchrun."""

import argparse
import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--backend", default="switchyard", help="such as gloo, to compare")
    flags.add_argument("--model", default=MODEL, help="a Llama model's name or folder")
    flags.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    return flags


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


@contextlib.contextmanager
def job(flags: argparse.Namespace) -> Iterator[torch.device]:
    """Join the other ranks, and give this one's device."""
    if "RANK" not in os.environ:
        raise SystemExit("start this under torchrun, as in: torchrun --nproc-per-node 2 FILE")
    device = torch.device("cpu")
    if flags.device == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit("--device cuda: PyTorch sees no GPU")
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(flags.backend)
    yield device
    dist.destroy_process_group()


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)
