"""Under torchrun, on 4 ranks: a small Mixtral on our expert parallelism. Its logits are compared
with the whole model's, and its gradients with those under transformers' own all-to-all."""

import tempfile
from typing import Any

import switchyard.moe.transformers  # noqa: F401
import torch
import torch.distributed as dist
from transformers import MixtralConfig, MixtralForCausalLM
from transformers.distributed import DistributedConfig


def step(folder: str, tokens: torch.Tensor, implementation: str, **sizes: int) -> Any:
    config = DistributedConfig(ep_size=4, ep_implementation=implementation, **sizes)
    model = MixtralForCausalLM.from_pretrained(folder, distributed_config=config).train()
    output = model(tokens, labels=tokens)
    output.loss.backward()
    return output.logits, {
        name: each.grad.to_local() if hasattr(each.grad, "to_local") else each.grad
        for name, each in model.named_parameters()
    }


dist.init_process_group("switchyard")
torch.manual_seed(1)
whole = MixtralForCausalLM(
    MixtralConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        num_local_experts=8,
        initializer_range=0.3,
    )
)
with tempfile.TemporaryDirectory() as own:
    names = [own]
    dist.broadcast_object_list(names)
    whole.save_pretrained(names[0])
    dist.barrier()
    # Two tokens leave some ranks nothing to send, and some experts nothing to do.
    for sizes, length in ({"tp_size": 4}, 2), ({"tp_size": 4}, 21), ({"fsdp_size": 4}, 9):
        torch.manual_seed(0 if "tp_size" in sizes else dist.get_rank())
        batch = torch.randint(64, (1, length))
        logits, gradients = step(names[0], batch, "switchyard", **sizes)
        torch.testing.assert_close(logits, whole(batch).logits, atol=1e-4, rtol=1e-4)
        expected = step(names[0], batch, "all_to_all", **sizes)[1]
        torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-4)
    dist.barrier()
print("logits and gradients agree")
dist.destroy_process_group()
