"""The SGLang plugin, on SGLang's and FlashInfer's own modules, with tensors in host memory."""

# ruff: noqa: E402, since SGLang loads its plugins before these modules

import contextlib
import os
import sys
import unittest
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import transformers
from engine_experts import EXPERTS, HIDDEN, TOP_K, tokens_of, weighted_sum
from forked import on_ranks, same, values
from fusion_checks import EPS, close, inputs, reference
from sglang.srt.plugins import load_plugins
from switchyard import nccl_library_path

os.environ["SW_PLUGINS"] = "1"
load_plugins()
# SGLang imports torchvision for the configurations of its vision models, and that needs CUDA.
transformers.utils.is_torchvision_available()  # which remembers that there is none
for part in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"):
    sys.modules[f"torchvision{part}"] = mock.MagicMock(__spec__=ModuleSpec("torchvision", None))

from sglang.srt import runtime_context, utils
from sglang.srt.distributed import parallel_state
from sglang.srt.distributed.device_communicators import pynccl

with mock.patch.object(utils, "is_flashinfer_available", lambda: True):
    from sglang.srt.layers import flashinfer_comm_fusion  # noqa: F401, for its operator
from sglang.srt.layers.moe.token_dispatcher import deepep

BF16 = torch.bfloat16


@contextlib.contextmanager
def group_of(backend: str, **server_arguments: object) -> Iterator[Any]:
    """A tensor-parallel group of all ranks, for which the user has asked for every kernel."""
    with runtime_context.get_context().override_server_args(**server_arguments):
        yield parallel_state.init_model_parallel_group(
            [list(range(dist.get_world_size()))],
            dist.get_rank(),
            backend,
            use_custom_allreduce=True,
            use_mscclpp=True,
            use_torch_symm_mem_allreduce=True,
            group_name="tp",
        )


@contextlib.contextmanager
def without_streams() -> Iterator[None]:
    stream = mock.Mock(cuda_stream=0)
    with (
        mock.patch.object(pynccl, "get_current_device_stream_fast", lambda: stream),
        mock.patch.multiple(
            torch.cuda,
            device=contextlib.nullcontext,
            stream=contextlib.nullcontext,
            Stream=lambda: stream,
        ),
    ):
        yield


class Sglang(unittest.TestCase):
    @on_ranks(2)
    def test_groups_on_cpus_have_our_backend(self, rank: int, size: int) -> None:
        parts = [values(each, (4, 6), BF16) for each in range(size)]
        total = parts[0] + parts[1]
        backend = parallel_state.get_default_distributed_backend("cpu")
        # As on a machine where SGLang would take its shared-memory kernels.
        with (
            mock.patch.object(parallel_state, "_is_cpu", True),
            mock.patch.object(utils.device, "cpu_has_amx_support"),
            group_of(backend) as group,
        ):
            group.local_size = size
            self.assertEqual(dist.get_backend(group.device_group), "switchyard")
            same(group.all_reduce(parts[rank].clone()), total)
            same(group.all_gather(parts[rank], -1), torch.cat(parts, -1))
            same(group.reduce_scatter_along_dim(parts[rank], 0), total.chunk(size)[rank])
            traced = torch.compile(group.all_reduce, backend="eager", fullgraph=True)
            same(traced(parts[rank].clone()), total)

    @on_ranks(2, backend="gloo")
    def test_groups_on_gpus_have_only_our_nccl_library(self, rank: int, size: int) -> None:
        self.assertEqual(parallel_state.get_default_distributed_backend("cuda"), "nccl")
        parts = [values(each, (4, 6), BF16) for each in range(size)]
        with without_streams(), group_of("gloo") as group:
            self.assertEqual(group.pynccl_comm.nccl.lib._name, str(nccl_library_path()))
            rivals = group.ca_comm, group.pymscclpp_comm, group.torch_symm_mem_comm
            self.assertEqual((*rivals, group.pcie_ipc_comm), (None,) * 4)
            same(group._all_reduce_out_place(parts[rank], "auto"), parts[0] + parts[1])

    @on_ranks(2, backend="gloo")
    def test_flashinfers_calls_reach_ours(self, rank: int, size: int) -> None:
        *terms, weight = inputs(size, (5, 64), BF16)
        with (
            without_streams(),
            group_of("gloo", tp_size=size, flashinfer_allreduce_fusion_backend="auto") as group,
            runtime_context.get_parallel().override(attn_tp_rank=rank, attn_tp_group=group),
        ):
            # SGLang registers the operator for CUDA tensors alone.
            operator = torch.ops.sglang.flashinfer_allreduce_residual_rmsnorm.default
            keys = torch.DispatchKeySet(torch.DispatchKey.CUDA)
            results = operator.redispatch(keys, terms[rank], terms[-1], weight, EPS)
            for actual, expected in zip(results, reference(terms, weight), strict=True):
                close(actual, expected)
            group._fi_workspace_hint = "attn_tp"
            self.assertTrue(group._can_use_flashinfer_allreduce(terms[rank]))
            same(group._flashinfer_allreduce(terms[rank]), terms[0] + terms[1])

    @on_ranks(2, backend="gloo")
    def test_its_deepep_code_runs_on_our_buffer(self, rank: int, size: int) -> None:
        x, ids, weights = tokens_of(rank)
        own, gpu = EXPERTS // size, mock.Mock(multi_processor_count=32)
        with (
            runtime_context.get_context().override_server_args(moe_a2a_backend="deepep"),
            mock.patch.object(torch.cuda, "get_device_properties", lambda device: gpu),
            mock.patch.object(deepep, "_is_mnnvl_fabric_supported", lambda: True),
        ):
            steps = deepep.DeepEPDispatcher(
                dist.group.WORLD, TOP_K, False, EXPERTS, own, HIDDEN, BF16, deepep.DeepEPMode.NORMAL
            )
            got = steps.dispatch(x, mock.Mock(topk_ids=ids, topk_weights=weights))
            row_ids = (got.topk_ids + rank * own).where(got.topk_ids >= 0, -1)
            rows = weighted_sum(got.hidden_states, row_ids, got.topk_weights)
            with mock.patch.object(deepep.deep_gemm_wrapper, "ENABLE_JIT_DEEPGEMM", True):
                sums = steps.combine((rows, got.topk_ids, got.topk_weights))
        same(sums, weighted_sum(x, ids, weights))


if __name__ == "__main__":
    unittest.main()
