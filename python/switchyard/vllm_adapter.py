"""The fused all-reduce and norm, with the arguments that vLLM gives FlashInfer's."""

import torch.distributed as dist
from torch import Tensor

from switchyard import abi, communicator
from switchyard.quantized import Quantized
from switchyard.rmsnorm_call import Call

# FlashInfer's codes for these patterns.
NORM, FP8_ONLY, NORM_AND_FP8 = 1, 2, 4


def fused_allreduce_norm(
    allreduce_in: Tensor,
    residual: Tensor,
    rms_gamma: Tensor,
    rms_eps: float,
    world_size: int,
    launch_with_pdl: bool = False,
    fp32_acc: bool = True,
    max_token_num: int = 0,
    pattern_code: int = NORM,
    norm_out: Tensor | None = None,
    quant_out: Tensor | None = None,
    scale_out: Tensor | None = None,
    scale_factor: Tensor | None = None,
    weight_bias: float = 0.0,
    *,
    group: dist.ProcessGroup | None = None,
) -> None:
    """In place. Without `norm_out`, the norm replaces `allreduce_in` and the new residual replaces
    `residual`. With it, the new residual replaces `allreduce_in`. FP8_ONLY writes no norm.

    Sums are always in fp32, and any number of tokens fits, so `launch_with_pdl`, `fp32_acc` and
    `max_token_num` change nothing.
    """
    comm = communicator.of(group)
    if world_size != comm.size:
        raise ValueError(f"world_size is {world_size}, but the group has {comm.size} ranks")
    if pattern_code not in (NORM, FP8_ONLY, NORM_AND_FP8) or scale_out is not None:
        raise ValueError(
            f"pattern {pattern_code}{'' if scale_out is None else ' with scale_out'} is not "
            "supported, only RMSNorm (1) and RMSNorm with one FP8 scale (2, 4)"
        )
    if weight_bias not in (0, 1):
        raise ValueError(f"weight_bias must be 0 or 1, not {weight_bias}")
    flags = abi.RMSNORM_ONE_PLUS_WEIGHT if weight_bias else 0
    call = Call(comm, allreduce_in, residual, rms_gamma, rms_eps, flags)
    out, residual_out = (allreduce_in, residual) if norm_out is None else (norm_out, allreduce_in)
    call.set_outputs(None if pattern_code == FP8_ONLY else out, residual_out)
    if pattern_code != NORM:
        if quant_out is None or scale_factor is None:
            raise ValueError(f"pattern {pattern_code} needs quant_out and scale_factor")
        call.set_quantized(Quantized("fp8_static", quant_out, scale_factor))
    call.run()
