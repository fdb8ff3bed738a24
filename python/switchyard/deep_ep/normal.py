"""DeepEP's normal mode: a token goes once to each rank, and the caller weighs and sums there."""

import functools
from typing import Any, TypeAlias

import torch
from torch import Tensor

from switchyard.deep_ep import layout
from switchyard.deep_ep.config import Config
from switchyard.deep_ep.streams import Streams
from switchyard.deep_ep.utils import EventOverlap
from switchyard.moe import checks, engine
from switchyard.moe.engine import Handle, Rows, Sums, address
from switchyard.moe.team import Team, dispatch_exactly

Payload: TypeAlias = Tensor | tuple[Tensor, Tensor]
Dispatched = tuple[
    Payload, Tensor | None, Tensor | None, list[int] | None, Handle | None, EventOverlap
]

_FP8 = torch.float8_e4m3fn


def _read_payload(
    x: Any, size: tuple[int | str, int | str], device: torch.device | None
) -> tuple[Tensor, Tensor | None]:
    if not isinstance(x, tuple | list):
        if getattr(x, "dtype", None) == _FP8:
            raise TypeError("x is FP8, so it must be a pair of the tokens and their scales")
        return checks.rows("x", x, size, checks.ROW_TYPES, device), None
    if len(x) != 2:
        raise ValueError(f"x has {len(x)} items, but must be a pair of tokens and scales")
    data = checks.rows("x[0]", x[0], size, (_FP8,), device)
    scales = x[1][:, None] if isinstance(x[1], Tensor) and x[1].dim() == 1 else x[1]
    wanted, types = (data.shape[0], "scales"), (torch.float32, torch.int32)
    checks.any_strides("x[1]", scales, wanted, types, data.device)
    checks.number("the number of scales", scales.shape[1], 1, -(-data.shape[1] // 32))
    return data, scales


def _unexpanded(scales: Tensor | None) -> Tensor | None:
    """To the library a stride of 0 means packed."""
    return scales.contiguous() if scales is not None and 0 in scales.stride() else scales


def _describe(scales: Tensor | None) -> str:
    return "" if scales is None else f", in FP8 with {scales.shape[1]} scales"


def _joined(rows: Tensor | None, scales: Tensor | None) -> Payload:
    return rows if scales is None else (rows, scales)


def _allocate(
    team: Team,
    x: Tensor,
    scales: Tensor | None,
    ids: Tensor | None,
    weights: Tensor | None,
    count: int,
) -> tuple[Rows, list[Tensor | None]]:
    """Room for `count` rows of each."""
    results = [
        None
        if sent is None
        else team.pool.empty((count, sent.shape[1]), kind or sent.dtype, x.device)
        for sent, kind in ((x, None), (scales, None), (ids, torch.int64), (weights, None))
    ]
    places = dict(zip(("rows", "scales", "ids", "weights"), map(address, results), strict=True))
    return Rows(capacity=count, **places), results


def dispatch_again(
    team: Team,
    streams: Streams,
    payload: Payload,
    given: object,
    has_choices: bool,
    previous_event: EventOverlap | None,
    async_finish: bool,
) -> Dispatched:
    with team.checking("dispatch", team.on_host):
        handle = team.own("handle", given, engine.BY_TOKEN)
        shape = handle.shape
        if has_choices:
            raise ValueError("a handle brings its own choices, so give no topk_idx or topk_weights")
        x, scales = _read_payload(payload, (handle.token_count, shape.hidden), shape.device)
        if scales is None and x.dtype != shape.dtype:
            raise TypeError(f"x is {x.dtype}, but the handle is for {shape.dtype}")
    if team.on_host:
        team.agree(f"dispatch with {handle}{_describe(scales)}")
    with streams.step(x.device, previous_event, async_finish, scales is not None) as step:
        rows, results = _allocate(team, x, scales, None, None, handle.row_count)
        sent_scales = _unexpanded(scales)
        step.uses += x, scales, sent_scales, *results
        handle.dispatch(engine.tokens_of(x, None, scales=sent_scales), rows, step.options)
    return _joined(*results[:2]), None, None, None, None, step.event


def _read_choices(
    team: Team, x: Tensor, in_rank: Any, per_expert: Any, ids: Any, weights: Any
) -> tuple[int, Tensor]:
    """The number of experts, and the ids."""
    name = "num_tokens_per_expert"
    checks.any_strides(name, per_expert, ("experts",), checks.ID_TYPES, None)
    expert_count = checks.number(f"the length of {name}", len(per_expert), 1, checks.MAX_EXPERTS)
    if ids is None:
        if weights is not None:
            raise ValueError("topk_weights needs topk_idx")
        size = (x.shape[0], team.size)
        checks.any_strides("is_token_in_rank", in_rank, size, (torch.bool,), x.device)
        return expert_count, layout.ids_for(in_rank, expert_count)
    checks.ids("topk_idx", ids, x.shape[0], x.device)
    if weights is not None:
        checks.dense("topk_weights", weights, ids.shape, checks.FLOAT, x.device)
    return expert_count, ids


def dispatch(
    team: Team,
    streams: Streams,
    payload: Payload,
    in_rank: Tensor | None,
    per_expert: Tensor | None,
    topk_idx: Tensor | None,
    weights: Tensor | None,
    alignment: int,
    worst_rows: int,
    config: Config,
    previous_event: EventOverlap | None,
    async_finish: bool,
) -> Dispatched:
    captured = team.device is not None and engine.capturing(team.device)
    if topk_idx is None and previous_event is not None:
        # The ids are then made on the current stream.
        previous_event.current_stream_wait()
        previous_event = None
    with team.checking("dispatch", agrees=not captured):
        x, scales = _read_payload(payload, ("tokens", "hidden"), team.device)
        expert_count, ids = _read_choices(team, x, in_rank, per_expert, topk_idx, weights)
        alignment = checks.number("expert_alignment", alignment, 1)
        worst_rows = checks.number("num_worst_tokens", worst_rows, 0)
        sm_count = checks.number("config.num_sms", getattr(config, "num_sms", None), 0)
        dtype = x.dtype if scales is None else torch.bfloat16
        sizes = x.shape[1], ids.shape[1], expert_count
        shape = engine.Shape(engine.THROUGHPUT, engine.BY_TOKEN, *sizes, dtype, x.device)
        chosen = team.existing(shape, x.shape[0]) if worst_rows else None
        if captured and not chosen:
            raise ValueError(
                "a capture needs num_worst_tokens, and an earlier dispatch of as many tokens"
            )
    if not captured:
        without = " without topk_idx" * (topk_idx is None)
        agreed = team.agree(f"dispatch{without} with {shape}{_describe(scales)}", x.shape[0])
        chosen = team.engine_for(shape, agreed, sm_count)
    assert chosen
    handle = Handle(chosen, team, x.shape[0], next(team.numbers))
    allocate = functools.partial(_allocate, team, x, scales, topk_idx, weights)
    with streams.step(x.device, previous_event, async_finish, scales is not None) as step:
        sent_scales = _unexpanded(scales)
        tokens = engine.tokens_of(x, ids, weights, sent_scales)
        if worst_rows:
            (rows, results), counts = allocate(worst_rows), list[int]()
            handle.dispatch(tokens, rows, step.options)
            handle.row_count = worst_rows
        else:
            results, counts = dispatch_exactly(
                handle, tokens, allocate, agreed.all_tokens, 0, step.options
            )
        step.uses += x, scales, sent_scales, ids, weights, *results
    if topk_idx is None and not captured:
        totals = team.total(per_expert)
        counts = counts and [
            totals[e] for e in engine.experts_of(team.rank, team.size, len(totals))
        ]
    counts = [-(-count // alignment) * alignment for count in counts]
    return _joined(*results[:2]), results[2], results[3], counts, handle, step.event


def _read_biases(bias: Any, handle: Handle) -> list[Tensor | None]:
    biases = list(bias) if isinstance(bias, tuple | list) else [bias, None]
    if len(biases) != 2:
        raise ValueError(f"bias has {len(biases)} items, but must be a tensor or a pair")
    shape = handle.shape
    for each in biases:
        if each is not None:
            size = (handle.token_count, shape.hidden)
            checks.dense("bias", each, size, (shape.dtype,), shape.device)
    return biases


def combine(
    team: Team,
    streams: Streams,
    x: Tensor,
    given: object,
    weights: Tensor | None,
    bias: Tensor | tuple[Tensor, Tensor] | None,
    previous_event: EventOverlap | None,
    async_finish: bool,
) -> tuple[Tensor, Tensor | None, EventOverlap]:
    with team.checking("combine", team.on_host):
        handle = team.own("handle", given, engine.BY_TOKEN)
        shape, device = handle.shape, handle.shape.device
        checks.dense("x", x, (handle.row_count, shape.hidden), (shape.dtype,), device)
        if weights is not None:
            size = (handle.row_count, shape.top_k)
            checks.dense("topk_weights", weights, size, checks.FLOAT, device)
        biases = _read_biases(bias, handle)
    if team.on_host:
        team.agree(f"combine with {handle}{'' if weights is None else ', and topk_weights'}")
    with streams.step(device, previous_event, async_finish) as step:
        y, summed = team.pool.empty((handle.token_count, shape.hidden), x.dtype, device), None
        if weights is not None:
            summed = weights.new_empty((handle.token_count, shape.top_k))
        sums = Sums(
            rows=x.data_ptr(),
            sums=y.data_ptr(),
            first_bias=address(biases[0]),
            second_bias=address(biases[1]),
            value_count=0 if weights is None else shape.top_k,
            row_values=address(weights),
            token_values=address(summed),
        )
        step.uses += x, weights, *biases, y, summed
        handle.combine(sums, step.options)
    return y, summed, step.event
