"""A Llama model for inference, with its heads, MLP columns and vocabulary shared among ranks."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from switchyard import fusion
from torch import Tensor

ALL = slice(None)


def share(count: int, rank: int, size: int) -> slice:
    """A rank's part of `count` things. Parts differ by one at most."""
    return slice(-(-count * rank // size), -(-count * (rank + 1) // size))


class Checkpoint:
    """A model's weights and shape."""

    def __init__(self, name: str) -> None:
        wanted = ["*.json", "model*.safetensors"]
        folder = Path(
            name if Path(name).is_dir() else snapshot_download(name, allow_patterns=wanted)
        )
        config = json.loads((folder / "config.json").read_text())
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        if config["model_type"] != "llama" or rope.get("rope_type", "default") != "default":
            raise SystemExit(f"{name} is not a Llama model with plain rotary positions")
        self.weights: dict[str, Tensor] = {}
        for file in folder.glob("model*.safetensors"):
            self.weights.update(load_file(file))
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.heads_per_kv: int = self.heads // config["num_key_value_heads"]
        self.head_size: int = config.get("head_dim") or config["hidden_size"] // self.heads
        self.eps: float = config["rms_norm_eps"]
        self.theta: float = rope.get("rope_theta") or config["rope_theta"]

    def of_layer(self, layer: int, name: str) -> Tensor:
        return self.weights[f"model.layers.{layer}.{name}.weight"]

    def rotation(self, start: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Cosines and sines for `count` positions from `start`."""
        rates = self.theta ** -(torch.arange(0, self.head_size, 2, device=device) / self.head_size)
        angles = torch.outer(torch.arange(start, start + count, device=device), rates).repeat(1, 2)
        return angles.cos(), angles.sin()


def rotate(heads: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
    """`heads` is [..., tokens, head size]."""
    first, second = heads.chunk(2, -1)
    return heads * rotation[0] + torch.cat([-second, first], -1) * rotation[1]


@dataclass
class Batch:
    """Sequences of one length, and each layer's keys and values for them, of this rank's heads."""

    caches: list[Tensor]  # [2, sequences, heads, capacity, head size]
    length: int = 0


Wait = Callable[[], tuple[Tensor, Tensor]]  # gives a block's input, and the residual


def ready(x: Tensor, residual: Tensor) -> Wait:
    return lambda: (x, residual)


@dataclass
class Part:
    """Tokens that go through the layers together."""

    sequences: slice
    start: int  # the position of the first
    rotation: tuple[Tensor, Tensor]
    wait: Wait


class Layer:
    """One rank's part of a layer. Both halves return a partial sum, which the ranks must add."""

    def __init__(self, model: Checkpoint, index: int, rank: int, size: int, device: torch.device):
        def weight(name: str, part: slice = ALL, dim: int = 0, unit: int = 1) -> Tensor:
            units = model.of_layer(index, name).unflatten(dim, (-1, unit))
            own = units[(ALL,) * dim + (part,)].flatten(dim, dim + 1)
            return own.to(device, torch.float32).contiguous()

        # Where the ranks' heads meet inside a group, both ranks compute its key and value.
        heads = share(model.heads, rank, size)
        kv = slice(heads.start // model.heads_per_kv, (heads.stop - 1) // model.heads_per_kv + 1)
        self.kv_of_head = torch.arange(heads.start, heads.stop, device=device)
        self.kv_of_head = self.kv_of_head // model.heads_per_kv - kv.start
        self.head_size = unit = model.head_size
        self.qkv = torch.cat(
            [
                weight(f"self_attn.{name}_proj", part, unit=unit)
                for name, part in (("q", heads), ("k", kv), ("v", kv))
            ]
        )
        self.out = weight("self_attn.o_proj", heads, 1, unit)
        columns = share(len(model.of_layer(index, "mlp.up_proj")), rank, size)
        self.gate_up = torch.cat([weight(f"mlp.{name}_proj", columns) for name in ("gate", "up")])
        self.down = weight("mlp.down_proj", columns, 1)
        self.attention_norm = weight("input_layernorm")
        self.mlp_norm = weight("post_attention_layernorm")

    def attend(
        self, x: Tensor, cache: Tensor, start: int, rotation: tuple[Tensor, Tensor]
    ) -> Tensor:
        heads, end = len(self.kv_of_head), start + x.shape[1]
        qkv = F.linear(x, self.qkv).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
        keys, values = qkv[:, heads:].chunk(2, 1)
        cache[0, :, :, start:end] = rotate(keys, rotation)[:, self.kv_of_head]
        cache[1, :, :, start:end] = values[:, self.kv_of_head]
        seen = (
            torch.ones(end - start, end, dtype=torch.bool, device=x.device).tril(start)
            if end - start > 1
            else None
        )
        mixed = F.scaled_dot_product_attention(
            rotate(qkv[:, :heads], rotation), *cache[:, :, :, :end], seen
        )
        return F.linear(mixed.transpose(1, 2).flatten(2), self.out)

    def mlp(self, x: Tensor) -> Tensor:
        gate, up = F.linear(x, self.gate_up).chunk(2, -1)
        return F.linear(F.silu(gate) * up, self.down)


class Shard:
    """One rank's part of the model, in fp32. `fused` makes one call of all-reduce, add and norm.
    With `overlap`, half of the tokens communicate while the other half compute."""

    def __init__(
        self,
        model: Checkpoint,
        device: torch.device,
        group: dist.ProcessGroup | None = None,
        fused: bool = False,
        overlap: bool = False,
    ) -> None:
        rank, size = dist.get_rank(group), dist.get_world_size(group)
        if size > model.heads:
            raise SystemExit(f"{model.heads} heads cannot be shared among {size} ranks")
        self.model, self.device, self.group = model, device, group
        self.fused, self.overlap = fused, overlap
        self.layers = [Layer(model, index, rank, size, device) for index in range(model.layers)]
        self.embedding = model.weights["model.embed_tokens.weight"].to(device)
        self.final_norm = model.weights["model.norm.weight"].to(device, torch.float32)
        self.words = share(len(self.embedding), rank, size)
        head = model.weights.get("lm_head.weight", self.embedding)
        self.head = head[self.words].to(device, torch.float32)

    def new_batch(self, sequences: int, capacity: int) -> Batch:
        shape = (2, sequences, len(self.layers[0].kv_of_head), capacity, self.model.head_size)
        return Batch([torch.zeros(shape, device=self.device) for _ in self.layers])

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, self.model.eps)

    def add_and_norm(self, partial: Tensor, residual: Tensor, weight: Tensor) -> Wait:
        """Start adding the ranks' partial sums to `residual`, and normalising that. All that the
        layers communicate goes through here."""
        arguments = (partial, residual, weight, self.model.eps, self.group)
        if self.fused and self.overlap:
            return fusion.start_all_reduce_rmsnorm(*arguments).wait
        if self.fused:
            return ready(*fusion.all_reduce_rmsnorm(*arguments))
        work = dist.all_reduce(partial, group=self.group, async_op=self.overlap)

        def wait() -> tuple[Tensor, Tensor]:
            if work is not None:
                work.wait()
            return self.norm(residual.add_(partial), weight), residual

        return wait

    def cut(self, tokens: Tensor, start: int) -> list[Part]:
        """One part, or two: between sequences if there are several, or else inside the one."""
        dim = 0 if len(tokens) > 1 else 1
        count = tokens.shape[dim]
        first = fusion.split_tokens(count) if self.overlap else count
        parts = []
        for piece in (slice(0, first), slice(first, count))[: 1 + (first < count)]:
            residual = self.embedding[tokens[(ALL,) * dim + (piece,)]].float()
            position = start + dim * piece.start
            rotation = self.model.rotation(position, residual.shape[1], self.device)
            x = self.norm(residual, self.layers[0].attention_norm)
            parts.append(Part(ALL if dim else piece, position, rotation, ready(x, residual)))
        return parts

    def pick(self, x: Tensor) -> Tensor:
        """Each row's most likely word, from each rank's best."""
        scores, words = F.linear(x, self.head).max(-1)
        own = torch.stack([scores.double(), (words + self.words.start).double()])
        best = [torch.empty_like(own) for _ in range(dist.get_world_size(self.group))]
        dist.all_gather(best, own, self.group)
        scores, words = torch.stack(best, 1)
        return words.gather(0, scores.argmax(0, keepdim=True))[0].long()

    def step(self, tokens: Tensor, batch: Batch) -> Tensor:
        """The next token of each sequence. `tokens` is its whole prompt, or its newest token."""
        parts = self.cut(tokens, batch.length)
        next_norms = [*(layer.attention_norm for layer in self.layers[1:]), self.final_norm]
        for layer, cache, next_norm in zip(self.layers, batch.caches, next_norms, strict=True):
            for part in parts:
                x, residual = part.wait()
                attended = layer.attend(x, cache[:, part.sequences], part.start, part.rotation)
                part.wait = self.add_and_norm(attended, residual, layer.mlp_norm)
            for part in parts:
                x, residual = part.wait()
                part.wait = self.add_and_norm(layer.mlp(x), residual, next_norm)
        batch.length += tokens.shape[1]
        return self.pick(torch.cat([part.wait()[0][:, -1] for part in parts])[-len(tokens) :])
