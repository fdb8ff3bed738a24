"""Tokens and experts for the engines' own DeepEP code. Expert e multiplies a token by e + 1."""

import sys

import torch
from forked import values
from switchyard import paths
from torch import Tensor

EXPERTS, TOP_K, HIDDEN = 4, 2, 256

sys.path.insert(0, str(paths.drop_in_path()))


def tokens_of(rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens, their experts and their weights."""
    count = 3 + rank
    ids = torch.tensor(
        [[(row + rank) % EXPERTS, (row + rank + 1) % EXPERTS] for row in range(count)]
    )
    return values(rank, (count, HIDDEN), torch.bfloat16), ids, values(9 + rank, (count, TOP_K))


def weighted_sum(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Over the experts `ids`, where -1 is none."""
    return (x * ((ids + 1) * weights).sum(1, keepdim=True)).bfloat16()
