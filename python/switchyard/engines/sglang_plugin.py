"""What the plugin changes in SGLang."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from switchyard import paths
from switchyard.engines import flashinfer_hook
from switchyard.engines.hooks import Hooks
from switchyard.plugin import BACKEND, register

Original = Callable[..., Any]

hooks = Hooks({"sglang": "1.0.1", **flashinfer_hook.TESTED})

_STATE = "sglang.srt.distributed.parallel_state"
_FUSION = "sglang.srt.layers.flashinfer_comm_fusion"

hooks.variable(
    "sglang.srt.distributed.device_communicators.pynccl_wrapper",
    "SGLANG_NCCL_SO_PATH",
    str(paths.nccl_library_path()),
)
hooks.variable("sglang.srt.environ", "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE", "0")
hooks.constant("sglang.srt.utils.device:is_shm_available", "dtype world_size local_size", False)


@hooks.around("sglang.srt.entrypoints.engine:_set_envs_and_config", "server_args")
def _set_variables(original: Original, *arguments: Any, **named: Any) -> Any:
    """Unless these are set, SGLang turns them off, to save memory in NCCL. We read them too."""
    for name in ("NCCL_CUMEM_ENABLE", "NCCL_NVLS_ENABLE"):
        os.environ.setdefault(name, "1")
    return original(*arguments, **named)


@hooks.around(f"{_STATE}:get_default_distributed_backend", "device")
def _backend(original: Original, device: str) -> Any:
    register()
    return BACKEND if device == "cpu" else original(device)


@hooks.around(
    f"{_STATE}:GroupCoordinator.__init__",
    "self group_ranks local_rank torch_distributed_backend use_pynccl use_mscclpp "
    "use_custom_allreduce use_torch_symm_mem_all_reduce use_hpu_communicator use_xpu_communicator "
    "use_message_queue_broadcaster group_name gloo_timeout recovered_rank rank_offset "
    "max_world_size use_quick_allreduce",
)
def _init_group(original: Original, self: Any, *arguments: Any, **named: Any) -> None:
    """Leave out the all-reduce kernels that SGLang would try before its NCCL binding."""
    given = inspect.signature(original).bind(self, *arguments, **named).arguments
    given.update(use_mscclpp=False, use_custom_allreduce=False, use_torch_symm_mem_all_reduce=False)
    # On a CPU, SGLang counts on its NCCL binding to find no library.
    on_cpu = given["torch_distributed_backend"] == BACKEND
    given["use_pynccl"] = given["use_pynccl"] and not on_cpu
    original(**given)
    if self.pynccl_comm is not None and not self.pynccl_comm.available:
        raise RuntimeError(
            f"switchyard: SGLang did not load {paths.nccl_library_path()}, so its collectives "
            "would go elsewhere; see the error that it logged"
        )
    self.switchyard_group = None
    if on_cpu and self.world_size > 1:
        import switchyard.ops  # noqa: F401

        self.switchyard_group = self.device_group.group_name


@hooks.around(f"{_STATE}:GroupCoordinator.all_reduce", "self input_")
def _all_reduce(original: Original, self: Any, input_: torch.Tensor) -> Any:
    if self.switchyard_group is None:
        return original(self, input_)
    torch.ops.switchyard.all_reduce_.default(input_, self.switchyard_group)
    return input_


@hooks.around(
    "sglang.srt.layers.moe.token_dispatcher.deepep:DeepEPBuffer.buffer_accepts_use_fabric", "cls"
)
def _accepts_use_fabric(original: Original, cls: type) -> bool:
    """Only SGLang's fork of DeepEP has this keyword."""
    from deep_ep import Buffer

    return not Buffer.__module__.startswith("switchyard.") and original(cls)


flashinfer_hook.add_to(hooks)
hooks.constant(f"{_FUSION}:uses_cutedsl_ar_fusion", "", False)
# SGLang would refuse machines that FlashInfer's kernels do not serve.
hooks.constant(f"{_FUSION}:_resolve_backend", "backend is_multi_node", BACKEND)


@hooks.around(
    f"{_FUSION}:FlashInferWorkspaceManager.initialize",
    "self world_size rank max_token_num hidden_dim backend group use_fp32_lamport dtype "
    "use_oneshot device_group cpu_group",
)
def _init_workspace(
    _original: Original,
    self: Any,
    *,
    world_size: int,
    rank: int,
    max_token_num: int,
    hidden_dim: int,
    device_group: Any,
    cpu_group: Any,
    dtype: torch.dtype | None = None,
    **_tuning: object,
) -> None:
    from switchyard.vllm_adapter import Workspace

    self.workspace, self.backend, self.initialized = Workspace(cpu_group), BACKEND, True
    self.world_size, self.rank, self.group = world_size, rank, (device_group, cpu_group)
    self.max_token_num, self.hidden_dim = max_token_num, hidden_dim
    self.dtype = dtype or torch.bfloat16
