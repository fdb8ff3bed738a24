"""Fine-tunes a language model with DDP or FSDP2. Only the backend's name is particular to us."""

import time
from collections.abc import Iterator
from typing import Any

import launched
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

GOODS = ("timber", "grain", "steel coil", "gravel", "cement", "paper", "salt")
LEARNING_RATE = 0.005


def load(name: str, mode: str, device: torch.device, group: dist.ProcessGroup) -> Any:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).train()
    if mode == "ddp":
        return DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
    mesh = DeviceMesh.from_group(group, device.type)
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def lesson(number: int) -> str:
    """Text with a pattern to learn. Each rank gets its own at each step."""
    return " ".join(
        f"Wagon {wagon} carries {GOODS[wagon % len(GOODS)]} to track {wagon % 5 + 1}."
        for wagon in range(10 + 4 * number, 14 + 4 * number)
    )


def train(
    name: str, mode: str, steps: int, device: torch.device, group: dist.ProcessGroup
) -> Iterator[tuple[float, float]]:
    """Each step's mean loss over the ranks, and its time in seconds."""
    model, tokenizer = load(name, mode, device, group), AutoTokenizer.from_pretrained(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
    for step in range(steps):
        text = lesson(step * group.size() + group.rank())
        tokens = torch.tensor([tokenizer.encode(text)], device=device)
        start = time.perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total, group=group)
        yield total.item() / group.size(), time.perf_counter() - start


def main() -> None:
    parser = launched.parser(__doc__)
    parser.add_argument("--mode", choices=["ddp", "fsdp"], default="ddp")
    parser.add_argument("--steps", type=launched.positive, default=5)
    flags = parser.parse_args()
    with launched.job(flags) as device:
        steps = train(flags.model, flags.mode, flags.steps, device, dist.group.WORLD)
        for step, (loss, seconds) in enumerate(steps):
            launched.say(f"step {step}: loss {loss:.6f} in {seconds:.2f} s")


if __name__ == "__main__":
    main()
