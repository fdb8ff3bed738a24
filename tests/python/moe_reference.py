"""What a dispatch and a combine should give, from every rank's inputs, in plain PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn


class Batch:
    """All ranks' inputs, which any rank can make from the seed. Tokens and weights are short binary
    fractions, so that sums in fp32 are exact in any order."""

    def __init__(
        self,
        seed: int,
        counts: Sequence[int],
        hidden: int = 200,
        top_k: int = 3,
        experts: int = 12,
        dtype: torch.dtype = torch.bfloat16,
        choose: Callable[[Tensor], Tensor] = lambda ids: ids,
    ) -> None:
        seeded, total = torch.Generator().manual_seed(seed), sum(counts)
        self.counts, self.experts, self.size = list(counts), experts, len(counts)
        self.share = -(-experts // self.size)
        self.x = (torch.randint(-16, 17, (total, hidden), generator=seeded) / 4).to(dtype)
        # Some are -1, and some tokens name an expert twice.
        self.ids = choose(torch.randint(-1, experts, (total, top_k), generator=seeded))
        self.weights = torch.randint(1, 9, (total, top_k), generator=seeded) / 8

    def part(self, rank: int, whole: Tensor) -> Tensor:
        return whole.split(self.counts)[rank].clone()

    def inputs(self, rank: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        x, ids, weights = (self.part(rank, t).to(device) for t in (self.x, self.ids, self.weights))
        return x, ids, weights

    def local_experts(self, rank: int) -> list[int]:
        return [expert for expert in range(self.experts) if expert // self.share == rank]

    def is_on(self, rank: int) -> Tensor:
        """For each choice."""
        return (self.ids >= 0) & (self.ids // self.share == rank)

    def goes_to(self, rank: int) -> Tensor:
        """For each token."""
        return self.is_on(rank).any(1)

    def copies(self) -> Tensor:
        """How many ranks each token goes to."""
        return torch.stack([self.goes_to(rank) for rank in range(self.size)]).sum(0)

    def tokens_of(self, expert: int) -> Tensor:
        """A token's number for each choice of this expert."""
        return (self.ids == expert).nonzero()[:, 0]

    def mixture(self, rank: int) -> Tensor:
        """This rank's sums, if each expert is `expert_function`."""
        factors = torch.where(self.ids >= 0, self.weights * factor_of(self.ids), 0).sum(1)
        return self.part(rank, (self.x.double() * factors[:, None]).to(self.x.dtype))


def factor_of(expert: Tensor | int) -> Tensor:
    return 2.0 ** (torch.as_tensor(expert) % 5)


def expert_function(expert: int, rows: Tensor) -> Tensor:
    return rows * factor_of(expert).to(rows.dtype)


def quantized(x: Tensor, round_scale: bool = False) -> tuple[Tensor, Tensor]:
    """FP8 with a scale for each 128 channels."""
    data, scales = [], []
    for group in x.float().split(128, 1):
        largest = group.abs().amax(1, keepdim=True).clamp(min=1e-4)
        scale, factor = largest / 448, torch.full_like(largest, 448) / largest
        if round_scale:
            scale = scale.double().log2().ceil().exp2().float()
            factor = 1 / scale
        data.append((group * factor).clamp(-448, 448).to(FP8))
        scales.append(scale)
    return torch.cat(data, 1), torch.cat(scales, 1)


def exponent_words(scales: Tensor) -> Tensor:
    exponents = (scales.log2() + 127).to(torch.uint8)
    padded = torch.zeros(len(scales), -(-scales.shape[1] // 4) * 4, dtype=torch.uint8)
    padded[:, : scales.shape[1]] = exponents
    return padded.view(torch.int32)
