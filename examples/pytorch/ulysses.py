"""Ulysses attention: ranks hold parts of a sequence, and trade them for heads by all-to-all.

It runs the model's first attention layer, and compares the result with plain attention.
"""

import launched
import torch
import torch.distributed as dist
import torch.nn.functional as F
from llama import Checkpoint, rotate, share
from torch import Tensor


def project(model: Checkpoint, tokens: Tensor, start: int) -> Tensor:
    """Queries, keys and values, as [heads, 3, tokens, head size], for tokens from `start` on."""

    def weight(name: str) -> Tensor:
        return model.of_layer(0, name).to(tokens.device, torch.float32)

    x = model.weights["model.embed_tokens.weight"].to(tokens.device)[tokens].float()
    x = F.rms_norm(x, x.shape[-1:], weight("input_layernorm"), model.eps)
    q, k, v = (
        F.linear(x, weight(f"self_attn.{name}_proj"))
        .unflatten(1, (-1, model.head_size))
        .transpose(0, 1)
        for name in "qkv"
    )
    rotation = model.rotation(start, len(tokens), tokens.device)
    k, v = (each.repeat_interleave(model.heads_per_kv, 0) for each in (rotate(k, rotation), v))
    return torch.stack([rotate(q, rotation), k, v], 1)


def attend(qkv: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(*qkv.unbind(1), is_causal=True)


def part_sizes(count: int) -> list[int]:
    parts = (share(count, rank, dist.get_world_size()) for rank in range(dist.get_world_size()))
    return [part.stop - part.start for part in parts]


def trade(x: Tensor, split: int, join: int, joined_count: int) -> Tensor:
    """Share dimension `split` out among the ranks, and join their parts of dimension `join`."""
    sent = x.split(part_sizes(x.shape[split]), split)
    shape = list(sent[dist.get_rank()].shape)
    shapes = [torch.Size([*shape[:join], n, *shape[join + 1 :]]) for n in part_sizes(joined_count)]
    counts = [shape.numel() for shape in shapes]
    received = x.new_empty(sum(counts))
    packed = torch.cat([part.flatten() for part in sent])
    dist.all_to_all_single(received, packed, counts, [part.numel() for part in sent])
    return torch.cat(list(map(Tensor.view, received.split(counts), shapes)), join)


def main() -> None:
    parser = launched.parser(__doc__)
    parser.add_argument("--tokens", type=launched.positive, default=1001, help="in the sequence")
    flags = parser.parse_args()
    with launched.job(flags) as device:
        model = Checkpoint(flags.model)
        words = len(model.weights["model.embed_tokens.weight"])
        seeded = torch.Generator().manual_seed(0)
        tokens = torch.randint(words, (flags.tokens,), generator=seeded).to(device)
        own = share(flags.tokens, dist.get_rank(), dist.get_world_size())

        qkv = trade(project(model, tokens[own], own.start), 0, 2, flags.tokens)
        result = trade(attend(qkv), 1, 0, model.heads)

        torch.testing.assert_close(result, attend(project(model, tokens, 0))[:, own])
        dist.barrier()
        launched.say(f"equal to plain attention, with heads shared as {part_sizes(model.heads)}")


if __name__ == "__main__":
    main()
