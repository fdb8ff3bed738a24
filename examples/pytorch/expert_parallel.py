"""DeepSeek-V3's MoE layer, with its experts and its tokens shared among the ranks.

It takes a few steps of SGD, and compares outputs and gradients with the layer of `transformers`,
run on all tokens in one process. The weights are random and the shape is small.
"""

import copy

import launched
import torch
import torch.distributed as dist
import torch.nn.functional as F
from llama import share
from switchyard.moe import Dispatcher
from torch import Tensor, nn
from transformers.models.deepseek_v3.configuration_deepseek_v3 import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE


class ParallelMoE(nn.Module):  # type: ignore[misc]
    """Every rank has the router and the shared expert, and only its own routed experts."""

    def __init__(self, whole: DeepseekV3MoE, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self.common = copy.deepcopy(nn.ModuleList([whole.gate, whole.shared_experts]))
        self.gate_up = nn.Parameter(whole.experts.gate_up_proj.detach()[dispatcher.experts])
        self.down = nn.Parameter(whole.experts.down_proj.detach()[dispatcher.experts])

    def forward(self, x: Tensor) -> Tensor:
        router, shared_expert = self.common
        _, weights, ids = router(x)
        rows, route = self.dispatcher.dispatch(x, ids, weights)
        outputs = [rows[:0]]  # for a rank that has no expert
        for index, group in enumerate(rows.split(route.counts) if route.counts else ()):
            gate, up = F.linear(group, self.gate_up[index]).chunk(2, -1)
            outputs.append(F.linear(F.silu(gate) * up, self.down[index]))
        return self.dispatcher.combine(torch.cat(outputs), route) + shared_expert(x)

    def sum_common_gradients(self) -> None:
        """An expert has seen every rank's tokens already."""
        for parameter in self.common.parameters():
            dist.all_reduce(parameter.grad)


def make_layer(device: torch.device) -> DeepseekV3MoE:
    config = DeepseekV3Config(
        hidden_size=192,
        moe_intermediate_size=48,
        n_routed_experts=32,
        num_experts_per_tok=8,
        n_group=8,
        topk_group=4,
        experts_implementation="eager",
    )
    layer = DeepseekV3MoE(config)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
    return layer.to(device)


def compare_step(whole: DeepseekV3MoE, layer: ParallelMoE, x: Tensor, target: Tensor) -> float:
    own = share(len(x), dist.get_rank(), dist.get_world_size())
    part = x[own].clone().requires_grad_()
    expected, actual = whole(x.requires_grad_()), layer(part)
    loss = F.mse_loss(expected, target, reduction="sum")
    loss.backward()
    F.mse_loss(actual, target[own], reduction="sum").backward()
    layer.sum_common_gradients()

    common = [*whole.gate.parameters(), *whole.shared_experts.parameters()]
    pairs = [(actual, expected[own]), (part.grad, x.grad[own])]
    pairs += [(a.grad, b.grad) for a, b in zip(layer.common.parameters(), common, strict=True)]
    if experts := layer.dispatcher.experts:
        pairs.append((layer.gate_up.grad, whole.experts.gate_up_proj.grad[experts]))
        pairs.append((layer.down.grad, whole.experts.down_proj.grad[experts]))
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-4)
    return float(loss.detach())


def main() -> None:
    parser = launched.parser(__doc__)
    parser.add_argument("--tokens", type=launched.positive, default=100, help="of all ranks")
    flags = parser.parse_args()
    with launched.job(flags) as device:
        torch.manual_seed(0)
        whole = make_layer(device)
        layer = ParallelMoE(whole, Dispatcher(whole.config.n_routed_experts))
        optimizer = torch.optim.SGD([*whole.parameters(), *layer.parameters()], lr=1e-4)
        x, target = torch.randn(2, flags.tokens, whole.config.hidden_size).to(device)
        for step in range(3):
            launched.say(f"step {step}: loss {compare_step(whole, layer, x.clone(), target):.1f}")
            optimizer.step()
            optimizer.zero_grad()
        dist.barrier()
        launched.say("outputs and gradients equal those of transformers")


if __name__ == "__main__":
    main()
