"""The vLLM plugin, on vLLM's and FlashInfer's own modules, with tensors in host memory.

Only Switchyard can run the calls for GPUs on those, so a right result shows who served them.
"""

# ruff: noqa: E402, since vLLM loads its plugins before these modules

import contextlib
import os
import unittest
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from engine_experts import EXPERTS, tokens_of, weighted_sum
from forked import on_ranks, same, values
from fusion_checks import EPS, close, inputs, reference
from switchyard import nccl_library_path
from torch._inductor import pattern_matcher
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from vllm.plugins import load_general_plugins

os.environ["SW_PLUGINS"] = "1"
load_general_plugins()
# Kernels for GPUs, which the compiler passes look up but do not call here.
for kernel in (
    "rms_norm_static_fp8_quant",
    "fused_add_rms_norm_static_fp8_quant",
    "rms_norm_dynamic_per_token_quant",
):
    torch.library.define(f"_C::{kernel}", "() -> ()")

from vllm import distributed, ir
from vllm.compilation.passes.fusion import allreduce_rms_fusion
from vllm.config import ModelConfig, VllmConfig, set_current_vllm_config
from vllm.distributed.device_communicators import all2all, cuda_communicator, pynccl
from vllm.model_executor.layers import fused_allreduce_gemma_rms_norm as gemma
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.prepare_finalize import deepep_ht
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.layernorm import GemmaRMSNorm, RMSNorm
from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm
from vllm.platforms import current_platform

SHAPE, BF16 = (5, 64), torch.bfloat16


class LikeCuda(torch.Tensor):  # type: ignore[misc]
    """A tensor in host memory that takes the models' branches for GPUs."""

    is_cuda, is_cpu = True, False


@contextlib.contextmanager
def tensor_parallel(rank: int, size: int) -> Iterator[VllmConfig]:
    """vLLM's groups, with its communicator for GPUs."""
    stream = torch.Stream(device="cpu")
    name = f"{cuda_communicator.__name__}.CudaCommunicator"
    config = VllmConfig()
    with (
        set_current_vllm_config(config),
        mock.patch.object(type(current_platform), "get_device_communicator_cls", lambda _: name),
        mock.patch.object(type(current_platform), "use_custom_op_collectives", lambda _: True),
        mock.patch.object(torch.accelerator, "device_index", contextlib.nullcontext),
        mock.patch.object(
            pynccl, "current_stream", lambda: mock.Mock(wraps=stream, synchronize=int)
        ),
        mock.patch.object(pynccl.PyNcclCommunicator, "_stream_handle", lambda *_: 0),
    ):
        distributed.init_distributed_environment(size, rank, local_rank=rank, backend="gloo")
        distributed.initialize_model_parallel(size)
        yield config
        distributed.destroy_model_parallel()


def check_model_code(rank: int, size: int, tensor_class: type) -> None:
    *terms, weight = inputs(size, SHAPE, BF16)
    distributed.get_tp_group().all_reduce = mock.Mock(side_effect=AssertionError("not fused"))
    for call, kind, scale in (
        (fused_allreduce_rms_norm, RMSNorm, weight),
        (gemma.fused_allreduce_gemma_rms_norm, GemmaRMSNorm, weight.float() + 1),
    ):
        norm = kind(SHAPE[1], EPS)
        norm.weight.data = weight
        with torch.no_grad():
            results = call(terms[rank].clone().as_subclass(tensor_class), terms[-1], norm)
        for actual, expected in zip(results, reference(terms, scale), strict=True):
            close(actual.as_subclass(torch.Tensor), expected)


class OnCpus(unittest.TestCase):
    @on_ranks(2)
    def test_model_code_reaches_our_call(self, rank: int, size: int) -> None:
        with set_current_vllm_config(VllmConfig()):
            distributed.init_distributed_environment(size, rank, "env://", rank, "switchyard")
            distributed.initialize_model_parallel(size)
            check_model_code(rank, size, torch.Tensor)
            distributed.destroy_model_parallel()

    def test_compiled_graphs_are_cached_apart(self) -> None:
        config = VllmConfig()
        without = VllmConfig.compile_factors.__wrapped__(config)
        self.assertNotEqual(config.compile_factors(), without)


class OnGpuPaths(unittest.TestCase):
    @on_ranks(2, backend="gloo")
    def test_collectives_go_through_our_nccl_library(self, rank: int, size: int) -> None:
        with tensor_parallel(rank, size):
            group = distributed.get_tp_group()
            made = group.device_communicator
            self.assertEqual(made.pynccl_comm.nccl.lib._name, str(nccl_library_path()))
            rivals = made.ca_comm, made.symm_mem_comm, made.fi_ar_comm, made.fi_pcie_ipc_ar_comm
            self.assertEqual(rivals, (None,) * 4)
            parts, sizes = [values(each, (4, 6), BF16) for each in range(size)], [1, 3]
            total = parts[0] + parts[1]
            same(group.all_reduce(parts[rank]), total)
            same(group.all_gather(parts[rank], -1), torch.cat(parts, -1))
            same(group.reduce_scatter(parts[rank], 0), total.chunk(size)[rank])
            # With these two, vLLM's default for expert parallelism dispatches and combines.
            uneven = [part[:count] for part, count in zip(parts, sizes, strict=True)]
            same(group.all_gatherv(uneven[rank], 0, sizes), torch.cat(uneven))
            same(group.reduce_scatterv(parts[rank], 0, sizes), total.split(sizes)[rank])

    @on_ranks(2, backend="gloo")
    def test_a_binding_that_is_off_is_an_error(self, rank: int, size: int) -> None:
        os.environ["VLLM_DISABLE_PYNCCL"] = "1"
        with self.assertRaisesRegex(RuntimeError, "did not load"), tensor_parallel(rank, size):
            pass

    @on_ranks(2, backend="gloo")
    def test_the_compiler_pass_emits_our_call(self, rank: int, size: int) -> None:
        def layer(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> Any:
            total = distributed.tensor_model_parallel_all_reduce(x)
            return ir.ops.fused_add_rms_norm(total, residual, weight, EPS)

        *terms, weight = inputs(size, SHAPE, BF16)
        arguments = terms[rank].clone(), terms[-1].clone(), weight
        with tensor_parallel(rank, size) as config:
            config.model_config = mock.Mock(ModelConfig, dtype=BF16, get_hidden_size=lambda: 64)
            with ir.enable_torch_wrap(), FakeTensorMode(shape_env=ShapeEnv()) as fake:
                fusion = allreduce_rms_fusion.AllReduceFusionPass(config)
                examples = [fake.from_tensor(each, static_shapes=True) for each in arguments]
                graph = pattern_matcher.fwd_only(layer, examples)
                fusion(graph.graph)
            self.assertEqual(fusion.matched_count, 1)
            graph.graph.eliminate_dead_code()
            graph.recompile()
            self.assertNotIn("vllm.all_reduce", graph.code)
            for actual, expected in zip(graph(*arguments), reference(terms, weight), strict=True):
                close(actual, expected)

    @on_ranks(2, backend="gloo")
    def test_its_operator_quantizes_a_batch(self, rank: int, size: int) -> None:
        *terms, weight = inputs(size, (1, *SHAPE), BF16)
        out, r = reference(terms, weight)
        fp8 = torch.empty(out.shape, dtype=torch.float8_e4m3fn)
        with tensor_parallel(rank, size):
            torch.ops.vllm.flashinfer_trtllm_fused_allreduce_norm(
                terms[rank], terms[-1], weight, EPS, size, True, True, 1024, 2,
                quant_out=fp8, scale_factor=torch.tensor(0.5),
            )  # fmt: skip
        same(terms[-1], r.bfloat16())
        torch.testing.assert_close(fp8.double(), out * 2, rtol=0.07, atol=2**-9)

    @on_ranks(2, backend="gloo")
    def test_model_code_reaches_our_call(self, rank: int, size: int) -> None:
        with tensor_parallel(rank, size):
            check_model_code(rank, size, LikeCuda)

    @on_ranks(2, backend="gloo")
    def test_its_deepep_code_runs_on_our_buffer(self, rank: int, size: int) -> None:
        x, ids, weights = tokens_of(rank)
        own = EXPERTS // size
        with tensor_parallel(rank, size):
            manager = all2all.DeepEPHTAll2AllManager(distributed.get_tp_group().cpu_group)
            steps = deepep_ht.DeepEPHTPrepareAndFinalize(
                manager.get_handle({}), size, 1, rank * own
            )
            rows, _, _, row_ids, row_weights = steps.prepare(
                x, weights, ids, EXPERTS, None, False, FUSED_MOE_UNQUANTIZED_CONFIG
            )
            rows = weighted_sum(rows, row_ids.where(row_ids // own == rank, -1), row_weights)
            sums = torch.empty_like(x)
            steps.finalize(sums, rows, row_weights, row_ids, False, TopKWeightAndReduceNoOP())
            same(sums, weighted_sum(x, ids, weights))
            manager.destroy()


if __name__ == "__main__":
    unittest.main()
