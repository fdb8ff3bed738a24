"""The "moe" case of pytorch.py: dispatch plus combine at DeepSeek-V3's shape, beside Gloo."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.distributed as dist
import torch.nn.functional as F
from switchyard.deep_ep import Buffer
from switchyard.moe import Dispatcher
from torch import Tensor

HIDDEN, TOP_K, EXPERTS = 7168, 8, 256
MOST_LOW_LATENCY_TOKENS = 256
ROUND_S = 0.1

# A dispatch, and a combine of the rows that it left. It returns the rows, if packed, and the sums.
Step = Callable[[], tuple[Tensor | None, Tensor]]


class Baseline:
    """Permute, all_to_all_single, and back. It allocates no large tensor but the result, and
    embedding_bag gathers, weighs and sums in one pass."""

    def __init__(self, group: dist.ProcessGroup, x: Tensor, ids: Tensor, weights: Tensor) -> None:
        self.group, self.x, self.ids, self.weights = group, x, ids, weights.to(x.dtype)
        self.size, self.share = group.size(), EXPERTS // group.size()
        self._spaces: dict[str, Tensor] = {}

    def _space(self, name: str, count: int) -> Tensor:
        if name not in self._spaces or len(self._spaces[name]) < count:
            self._spaces[name] = self.x.new_empty(count, HIDDEN)
        return self._spaces[name][:count]

    def _select(self, name: str, rows: Tensor, order: Tensor) -> Tensor:
        return torch.index_select(rows, 0, order, out=self._space(name, len(order)))

    def _trade(self, out: Tensor, rows: Tensor, *splits: list[int]) -> Tensor:
        dist.all_to_all_single(out, rows, *splits, group=self.group)
        return out

    def by_expert(self) -> tuple[Tensor, Tensor]:
        """A row for each choice, grouped by expert."""
        order = self.ids.flatten().argsort(stable=True)
        counts = self.ids.flatten().bincount(minlength=EXPERTS)
        coming = self._trade(torch.empty_like(counts), counts)
        sizes, splits = (each.view(self.size, -1).sum(1).tolist() for each in (counts, coming))
        sent = self._select("sent", self.x, order // TOP_K)
        received = self._trade(self._space("received", sum(splits)), sent, splits, sizes)
        experts = torch.arange(self.share).repeat(self.size).repeat_interleave(coming)
        grouping = experts.argsort(stable=True)
        rows = self._select("rows", received, grouping)

        self._trade(sent, self._select("received", rows, grouping.argsort()), sizes, splits)
        places = order.argsort().view(-1, TOP_K)
        return rows, F.embedding_bag(places, sent, mode="sum", per_sample_weights=self.weights)

    def by_token(self) -> tuple[Tensor, Tensor]:
        """A row for each token and rank, with its ids and weights, and an unweighted sum."""
        goes = torch.zeros(len(self.x), self.size, dtype=torch.bool)
        tokens = goes.scatter_(1, self.ids // self.share, True).t().nonzero()[:, 1]
        counts = goes.sum(0)
        sizes, splits = counts.tolist(), self._trade(torch.empty_like(counts), counts).tolist()
        choices = torch.cat([self.ids.float(), self.weights.float()], 1)[tokens]
        self._trade(choices.new_empty(sum(splits), 2 * TOP_K), choices, splits, sizes)
        sent = self._select("sent", self.x, tokens)
        rows = self._trade(self._space("rows", sum(splits)), sent, splits, sizes)

        self._trade(sent, rows, sizes, splits)
        copies = goes.sum(1)
        bags = tokens.argsort(stable=True), sent, copies.cumsum(0) - copies
        return rows, F.embedding_bag(*bags, mode="sum")


def contests(gloo: dist.ProcessGroup, count: int) -> Iterator[tuple[str, Step, Step, Tensor]]:
    """For each interface, its step, the baseline's, and the right sums."""
    seeded = torch.Generator().manual_seed(gloo.rank())
    x = torch.randn(count, HIDDEN, generator=seeded, dtype=torch.bfloat16)
    scores, ids = torch.rand(count, EXPERTS, generator=seeded).topk(TOP_K)
    weights = scores.bfloat16().float()
    weighted = x * weights.sum(1, keepdim=True)
    dispatcher, buffer = Dispatcher(EXPERTS, gloo), Buffer(gloo)
    baseline = Baseline(gloo, x, ids, weights)

    def by_expert() -> tuple[Tensor, Tensor]:
        rows, route = dispatcher.dispatch(x, ids, weights)
        return rows, dispatcher.combine(rows, route)

    def low_latency() -> tuple[None, Tensor]:
        rows, _, handle, *_ = buffer.low_latency_dispatch(x, ids, count, EXPERTS, use_fp8=False)
        return None, buffer.low_latency_combine(rows, ids, weights, handle)[0]

    def normal() -> tuple[Tensor, Tensor]:
        per_rank, per_node, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
        rows, _, _, _, handle, _ = buffer.dispatch(
            x, None, per_rank, per_node, in_rank, per_expert, ids, weights
        )
        assert handle
        return rows, buffer.combine(rows, handle)[0]

    yield "Dispatcher", by_expert, baseline.by_expert, weighted
    if count <= MOST_LOW_LATENCY_TOKENS:
        yield "Buffer, low latency", low_latency, baseline.by_expert, weighted
    copies = torch.tensor([len(set(ranks)) for ranks in (ids // baseline.share).tolist()])
    yield "Buffer, normal", normal, baseline.by_token, x.float() * copies[:, None]


def check(name: str, steps: Sequence[Step], expected: Tensor) -> None:
    (rows, ours), (their_rows, theirs) = (step() for step in steps)
    if rows is not None and not torch.equal(rows.view(torch.int64), their_rows.view(torch.int64)):  # type: ignore[union-attr]
        raise SystemExit(f"{name}: the rows differ from the baseline's")
    for side, sums in (("our", ours), ("the baseline's", theirs)):
        for part, right in zip(sums.split(64), expected.split(64), strict=True):
            if not ((part - right).abs() <= right.abs() * 2**-7).all():
                raise SystemExit(f"{name}: {side} sums are wrong")


def compare(
    gloo: dist.ProcessGroup, counts: Sequence[int], rounds: int, slowest: Callable[[float], float]
) -> Iterator[str]:
    """The lines of a table."""

    def seconds(step: Step, calls: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        return slowest(time.perf_counter() - start) / calls

    if EXPERTS % gloo.size():
        raise SystemExit(f"moe needs a number of ranks that divides {EXPERTS}")
    yield f"moe, {gloo.size()} ranks"
    yield f"{'':20}  tokens  switchyard ms     gloo ms   ratio"
    for count in counts:
        for name, *steps, expected in contests(gloo, count):
            check(name, steps, expected)
            calls = [math.ceil(ROUND_S / seconds(step, 1)) for step in steps]
            times = [list(map(seconds, steps, calls)) for _ in range(rounds)]
            check(name, steps, expected)
            ours, gloos = (statistics.median(side) * 1e3 for side in zip(*times, strict=True))
            yield f"{name:20}{count:8}{ours:15.2f}{gloos:12.2f}{gloos / ours:8.1f}"
