"""Both engines' fused calls on GPUs end in FlashInfer's `allreduce_fusion`. A plugin gives the
engine a workspace of ours, and this sends the calls that name one to Switchyard."""

import importlib.util
from collections.abc import Callable
from typing import Any

from switchyard.engines.hooks import Hooks

TESTED = {"flashinfer-python": "0.7.6.post1"}

_PARAMETERS = (
    "input workspace pattern launch_with_pdl trigger_completion_at_end output residual_out "
    "norm_out quant_out scale_out residual_in rms_gamma rms_eps scale_factor layout_code "
    "use_oneshot fp32_acc moe_reduction_device_num_experts moe_reduction_scale_input "
    "moe_reduction_active_experts_token_input moe_reduction_token_input "
    "expanded_idx_to_permuted_idx expert_scale_factor shared_expert_output "
    "block_quant_group_size weight_bias moe_finalize_backend"
)


def _allreduce_fusion(
    original: Callable[..., Any], input: Any, workspace: object, *rest: Any, **named: Any
) -> Any:
    from switchyard import vllm_adapter

    if isinstance(workspace, vllm_adapter.Workspace):
        original = vllm_adapter.allreduce_fusion
    return original(input, workspace, *rest, **named)


def add_to(hooks: Hooks) -> None:
    if importlib.util.find_spec("flashinfer"):  # The engines' CPU builds do not have it.
        hooks.around("flashinfer.comm.allreduce:allreduce_fusion", _PARAMETERS)(_allreduce_fusion)
