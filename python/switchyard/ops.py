"""Collectives as PyTorch operators, which cost a small call less than torch.distributed does, and
which `torch.compile(fullgraph=True)` traces. Importing this module defines them:

    import switchyard.ops

    total = torch.ops.switchyard.all_reduce(x, dist.group.WORLD.group_name)

| In `torch.ops.switchyard`        | Gives                                                  |
|----------------------------------|--------------------------------------------------------|
| `all_reduce(x, group_name)`      | the sum of the ranks' `x`                              |
| `all_reduce_(x, group_name)`     | nothing; the sum replaces `x`                          |
| `all_gather(x, group_name)`      | the ranks' `x`, joined along dimension 0               |
| `reduce_scatter(x, group_name)`  | this rank's equal share of the sum, along dimension 0  |

The group's backend must be "switchyard". Each is then the backend's blocking call: it takes the
same tensors, has the same timeout, and follows the group's earlier calls. With CUDA tensors it goes
on the current stream, and may be captured after the group's first call on that GPU.

`all_reduce_rmsnorm(x, residual, weight, eps, group_name, flags)` is `switchyard.all_reduce_rmsnorm`
on a group of any backend. `flags` has the bits `SW_RMSNORM_*` of fusion.h. With
`all_reduce_rmsnorm_`, the norm replaces `x` and the new residual replaces `residual`.

Only `all_reduce_rmsnorm` has gradients; the others refuse tensors that need them. A compiler may
reorder independent calls and drop unused ones, so all ranks must compile the same graph.
"""

from torch import Tensor
from torch.distributed.distributed_c10d import _resolve_process_group

from switchyard import communicator, compiler, fusion  # noqa: F401, for the operator in fusion
from switchyard.rmsnorm_call import Call

compiler.binding()


def _rmsnorm_in_place(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, group_name: str, flags: int
) -> None:
    """The binding calls it for arguments that need checks or conversions."""
    comm = communicator.of(_resolve_process_group(group_name))
    call = Call(comm, x, residual, weight, eps, flags)
    call.set_outputs(x, residual)
    call.run()
