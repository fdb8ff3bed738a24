"""What the plugin changes in vLLM. The classes that it puts in are in vllm_cpu.py."""

import functools
from collections.abc import Callable
from typing import Any

from switchyard import paths
from switchyard.engines import flashinfer_hook
from switchyard.engines.hooks import Hooks
from switchyard.plugin import BACKEND

Original = Callable[..., Any]

hooks = Hooks({"vllm": "0.36.0", **flashinfer_hook.TESTED})


def _on_cpu() -> bool:
    from vllm.platforms import current_platform

    return bool(current_platform.is_cpu())


@hooks.around("vllm.config.vllm:VllmConfig.compile_factors", "self include_version")
def _compile_factors(original: Original, *arguments: Any, **named: Any) -> dict[str, Any]:
    """A graph from the cache of a run without the plugin would bypass it."""
    return {**original(*arguments, **named), "plugin": BACKEND}


# On GPUs, vLLM keeps its communicator, whose NCCL binding loads our library. The all-reduce kernels
# that it would try first are turned off.

_COMMUNICATORS = "vllm.distributed.device_communicators"

hooks.variable("vllm.envs", "VLLM_NCCL_SO_PATH", str(paths.nccl_library_path()))
for _rival in ("SYMM_MEM", "FLASHINFER", "FLASHINFER_PCIE_IPC"):
    hooks.variable("vllm.envs", f"VLLM_ALLREDUCE_USE_{_rival}", "0")
hooks.constant("vllm.config.parallel:_prefers_one_sided_all2all", "config", False)


@hooks.around(
    f"{_COMMUNICATORS}.cuda_communicator:CudaCommunicator.__init__",
    "self cpu_group device device_group unique_name global_ranks global_world_size "
    "tcp_store_group use_all2all",
)
def _init_cuda_communicator(original: Original, self: Any, *arguments: Any, **named: Any) -> None:
    from vllm.distributed import parallel_state

    parallel_state.set_custom_all_reduce(False)
    original(self, *arguments, **named)
    if self.world_size > 1 and self.pynccl_comm.disabled:
        raise RuntimeError(
            f"switchyard: vLLM did not load {paths.nccl_library_path()}, so its collectives would "
            "go elsewhere; unset VLLM_DISABLE_PYNCCL, or see the error that it logged"
        )


# vLLM's compiler pass and its models' code all ask these for a workspace, and for the most that may
# be fused. We have no such limit, but vLLM allocates a residual of zeros of that size.

flashinfer_hook.add_to(hooks)
hooks.constant(
    "vllm.config.compilation:PassConfig.default_fi_allreduce_fusion_max_size_mb",
    "",
    dict.fromkeys((2, 4, 8, 16), 64),
)
_WORKSPACE = "world_size rank max_token_num hidden_dim dtype group"


@hooks.around(f"{_COMMUNICATORS}.flashinfer_all_reduce:get_fi_ar_workspace", _WORKSPACE)
@hooks.around(f"{_COMMUNICATORS}.flashinfer_all_reduce:get_fi_ar_quant_workspace", _WORKSPACE)
def _workspace(_original: Original, *arguments: Any, **named: Any) -> object:
    from switchyard.vllm_adapter import Workspace

    return Workspace(named["group"] if "group" in named else arguments[-1])


# On CPUs, the groups get our backend, and the communicator is ours.

hooks.constant(
    "vllm.platforms.cpu:CpuPlatform.get_device_communicator_cls",
    "cls",
    "switchyard.engines.vllm_cpu.Communicator",
)


@hooks.around(
    "vllm.v1.worker.gpu_worker:init_worker_distributed_environment",
    "vllm_config rank distributed_init_method local_rank backend",
)
def _init_groups(original: Original, *arguments: Any, **named: Any) -> Any:
    if _on_cpu():
        from switchyard.plugin import register

        register()
        arguments, named = arguments[:4], {**named, "backend": BACKEND}
    return original(*arguments, **named)


def _fused_norm(
    one_plus_weight: bool, original: Original, hidden_states: Any, residual: Any, norm: Any
) -> Any:
    """The two functions that models call. On a GPU they reach us through FlashInfer."""
    if hidden_states.is_cpu:
        from switchyard.engines import vllm_cpu

        if vllm_cpu.can_fuse(norm):
            return vllm_cpu.all_reduce_norm(hidden_states, residual, norm, one_plus_weight)
    return original(hidden_states, residual, norm)


for _target, _gemma in (
    ("vllm.models.common.ops.fused_allreduce_rms_norm:fused_allreduce_rms_norm", False),
    (
        "vllm.model_executor.layers.fused_allreduce_gemma_rms_norm:fused_allreduce_gemma_rms_norm",
        True,
    ),
):
    hooks.around(_target, "hidden_states residual norm")(functools.partial(_fused_norm, _gemma))


@hooks.around(
    "vllm.model_executor.model_loader.utils:initialize_model",
    "vllm_config prefix model_class model_config",
)
def _initialize_model(original: Original, *arguments: Any, **named: Any) -> Any:
    """vLLM has its compiler pass for GPUs alone."""
    model = original(*arguments, **named)
    if _on_cpu():
        from switchyard.engines import vllm_cpu

        vllm_cpu.fuse_layers(model)
    return model


_MOE = "vllm.model_executor.layers.fused_moe"


@hooks.around(
    f"{_MOE}.all2all_utils:maybe_make_prepare_finalize",
    "moe quant_config routing_tables allow_new_interface use_monolithic all2all_manager "
    "input_dtype expert_input_alignment",
)
def _make_prepare_finalize(original: Original, moe: Any, *arguments: Any, **named: Any) -> Any:
    made = original(moe, *arguments, **named)
    if _on_cpu() and moe.moe_parallel_config.use_all2all_kernels:
        from switchyard.engines import vllm_cpu

        return vllm_cpu.in_place_of(made)
    return made


@hooks.around(f"{_MOE}.runner.moe_runner:MoERunner._select_forward", "self")
def _select_moe_forward(original: Original, self: Any) -> Any:
    """A dispatch gives a number of rows that depends on the data, so Dynamo must not trace it."""
    import torch

    if _on_cpu() and self.moe_config.moe_parallel_config.use_all2all_kernels:
        operators = torch.ops.vllm
        return operators.moe_forward_shared if self.shared_experts else operators.moe_forward
    return original(self)
