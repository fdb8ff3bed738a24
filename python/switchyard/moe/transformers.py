"""Expert parallelism for Hugging Face transformers. Importing this module registers it:

import switchyard.moe.transformers

config = DistributedConfig(tp_size=8, ep_size=8, ep_implementation="switchyard")
model = AutoModelForCausalLM.from_pretrained(name, distributed_config=config)
"""

import weakref

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard
from transformers.distributed.expert_parallel import EPImplementation, EPImplementationInterface

from switchyard.moe.dispatcher import Dispatcher

# Layers with as many experts share buffers, which last as long as any of them.
_dispatchers: weakref.WeakValueDictionary[tuple[dist.ProcessGroup, int], Dispatcher] = (
    weakref.WeakValueDictionary()
)


class SwitchyardEP(EPImplementation):  # type: ignore[misc]
    """Brings one layer's experts their tokens through a Dispatcher, with gradients."""

    _dispatcher: Dispatcher | None = None

    def _shared_dispatcher(self) -> Dispatcher:
        """It is made at the first call, since a model is built on the meta device."""
        if self._dispatcher is None:
            group = self.ep_mesh.get_group()
            count = self.num_local_experts * group.size()
            self._dispatcher = _dispatchers.get((group, count)) or Dispatcher(count, group)
            _dispatchers[group, count] = self._dispatcher
        return self._dispatcher

    def _run_experts(self, rows: Tensor, counts: list[int]) -> Tensor:
        # Experts that get no rows still run on one of zeros, so that every rank has the same
        # gradients to reduce.
        given = rows if len(rows) else torch.nn.functional.pad(rows, (0, 0, 0, 1))
        ids = torch.repeat_interleave(torch.tensor(counts if len(rows) else [1]))
        ids = ids.to(rows.device).unsqueeze(1)
        return self.experts_forward(given, ids, given.new_ones(ids.shape))[: len(rows)]

    def _exchange(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        dispatcher = self._shared_dispatcher()
        rows, route = dispatcher.dispatch(x, ids, weights)
        return dispatcher.combine(self._run_experts(rows, route.counts), route)

    def __call__(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        mesh, whole = self.tp_mesh, (hidden_states, top_k_index, top_k_weights)
        if mesh.size() == 1:
            return self._exchange(*whole)
        # Tensor-parallel ranks hold the same tokens, so each sends only its share of them.
        replicas = (DTensor.from_local(each, mesh, [Replicate()]) for each in whole)
        own = self._exchange(*(each.redistribute(mesh, [Shard(0)]).to_local() for each in replicas))
        shape = hidden_states.shape
        shares = DTensor.from_local(own, mesh, [Shard(0)], shape=shape, stride=(shape[1], 1))
        return shares.full_tensor()


EPImplementationInterface.register("switchyard", SwitchyardEP)
