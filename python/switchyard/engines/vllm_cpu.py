"""The communicator, the fused norm, and dispatch and combine, for vLLM's CPU platform."""

from types import MethodType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from vllm.distributed import get_ep_group, get_tp_group
from vllm.distributed.device_communicators.all2all import AgRsAll2AllManager
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase
from vllm.model_executor.layers.fused_moe.prepare_finalize.naive_dp_ep import (
    MoEPrepareAndFinalizeNaiveDPEPModular,
)
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import (
    MoEPrepareAndFinalizeNoDPEPModular,
)
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.linear import RowParallelLinear

from switchyard import abi, ops  # noqa: F401, for the operators that it defines
from switchyard.moe import Dispatcher, Route

_all_reduce = torch.ops.switchyard.all_reduce_.default
_all_gather = torch.ops.switchyard.all_gather.default
_all_reduce_rmsnorm = torch.ops.switchyard.all_reduce_rmsnorm.default


class Communicator(DeviceCommunicatorBase):  # type: ignore[misc]
    """The calls of every step use the direct operators. vLLM's base class makes the others through
    torch.distributed, on the same group."""

    def __init__(
        self,
        cpu_group: dist.ProcessGroup,
        device: torch.device,
        device_group: dist.ProcessGroup,
        unique_name: str = "",
        use_all2all: bool = False,
    ) -> None:
        super().__init__(cpu_group, device, device_group, unique_name, use_all2all=use_all2all)
        self.group_name = device_group.group_name
        self._dispatchers: dict[int, Dispatcher] = {}
        if self.use_all2all:  # vLLM reads the group's size from it.
            self.all2all_manager = AgRsAll2AllManager(cpu_group)

    def all_reduce(self, input_: Tensor) -> Tensor:
        _all_reduce(input_, self.group_name)
        return input_

    def all_gather(self, input_: Tensor, dim: int = -1) -> Tensor:
        dim %= input_.dim()
        stacked = _all_gather(input_.unsqueeze(0), self.group_name)
        return stacked.movedim(0, dim).flatten(dim, dim + 1)

    def dispatcher(self, expert_count: int, expert_map: Tensor) -> Dispatcher:
        """Collective. `expert_map` gives each expert's index on this rank, or -1."""
        if expert_count not in self._dispatchers:
            made = self._dispatchers[expert_count] = Dispatcher(expert_count, self.device_group)
            maps = _all_gather(expert_map[None, :expert_count], self.group_name)
            made.place([each.argsort()[(each < 0).sum() :].tolist() for each in maps])
        return self._dispatchers[expert_count]

    def destroy(self) -> None:
        while self._dispatchers:
            self._dispatchers.popitem()[1].close()


def can_fuse(norm: Any) -> bool:
    partial = getattr(norm, "variance_size_override", None) is not None
    return get_tp_group().world_size > 1 and not partial


def all_reduce_norm(
    x: Tensor, residual: Tensor | None, norm: Any, one_plus_weight: bool = False
) -> tuple[Tensor, Tensor]:
    flags = abi.RMSNORM_ONE_PLUS_WEIGHT if one_plus_weight else 0
    name = get_tp_group().device_communicator.group_name
    out, residual = _all_reduce_rmsnorm(
        x, residual, norm.weight.data, norm.variance_epsilon, name, flags
    )
    return out, residual


def _forward_of_transformers(self: Any, hidden_states: Tensor, **named: Any) -> Tensor:
    partial, _ = self.self_attn(hidden_states=self.input_layernorm(hidden_states), **named)
    normed, residual = all_reduce_norm(partial, hidden_states, self.post_attention_layernorm)
    return residual + self.mlp(normed)


def _forward_of_norm(self: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    return all_reduce_norm(x, residual, self)


# Decoder layers in which only the residual add and the norm use the attention's output. vLLM runs
# some models from Transformers' code, which adds the residual before it calls the norm.
_OF_TRANSFORMERS = (
    "transformers.models.llama.modeling_llama.LlamaDecoderLayer",
    "transformers.models.qwen2.modeling_qwen2.Qwen2DecoderLayer",
)
_OF_VLLM = ("vllm.model_executor.models.qwen3.Qwen3DecoderLayer",)


def fuse_layers(model: torch.nn.Module) -> None:
    """Move the all-reduce of each attention's output into the norm that follows it."""
    for layer in model.modules():
        kind = f"{type(layer).__module__}.{type(layer).__name__}"
        if kind not in (*_OF_TRANSFORMERS, *_OF_VLLM):
            continue
        linear, norm = layer.self_attn.o_proj, layer.post_attention_layernorm
        sums = (
            isinstance(linear, RowParallelLinear) and linear.reduce_results and linear.tp_size > 1
        )
        if sums and isinstance(norm, RMSNorm) and can_fuse(norm):
            linear.reduce_results = False
            if kind in _OF_VLLM:
                norm.forward = MethodType(_forward_of_norm, norm)
            else:
                layer.forward = MethodType(_forward_of_transformers, layer)


class DispatchAndCombine(MoEPrepareAndFinalizeNoDPEPModular):  # type: ignore[misc]
    """To the experts, each row that arrives is a token that chose one of them, with weight 1. It
    names that expert by its index on this rank, since vLLM's CPU kernels read no expert map."""

    _dispatcher: Dispatcher
    _route: Route

    def supports_deferred_moe_finalize(self) -> bool:
        return False

    def num_dispatchers(self) -> int:
        return int(get_ep_group().world_size)

    def output_is_reduced(self) -> bool:
        return True

    def prepare(
        self,
        a1: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        num_experts: int,
        expert_map: Tensor,
        apply_router_weight_on_input: bool,
        quant_config: object,
        defer_input_quant: bool = False,
    ) -> tuple[Any, ...]:
        if apply_router_weight_on_input:  # which vLLM allows with one choice only
            a1, topk_weights = a1 * topk_weights.to(a1.dtype), torch.ones_like(topk_weights)
        self._dispatcher = get_ep_group().device_communicator.dispatcher(num_experts, expert_map)
        rows, self._route = self._dispatcher.dispatch(a1, topk_ids, topk_weights)
        ids = torch.repeat_interleave(torch.tensor(self._route.counts, dtype=torch.int32))[:, None]
        ones = torch.ones(len(rows), 1, dtype=torch.float32)
        rows, scales, *_ = super().prepare(
            rows, ones, ids, num_experts, None, False, quant_config, defer_input_quant
        )
        return rows, scales, None, ids, ones

    def finalize(self, output: Tensor, fused_expert_output: Tensor, *rest: Any) -> None:
        rows = output.new_empty(len(fused_expert_output), output.shape[-1])
        if len(rows):
            super().finalize(rows, fused_expert_output, *rest)
        output.copy_(self._dispatcher.combine(rows, self._route))


def in_place_of(prepare_finalize: object) -> object:
    if isinstance(prepare_finalize, MoEPrepareAndFinalizeNaiveDPEPModular):
        return DispatchAndCombine()
    return prepare_finalize
