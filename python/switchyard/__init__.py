"""Switchyard for PyTorch: the "switchyard" backend of torch.distributed, and windows as tensors.

PyTorch imports this package while it is itself being imported, so whatever needs torch or the C
library is loaded on first use.

The fused call, the MoE calls and `Window.put` read a tensor's true values, or raise TypeError or
ValueError. Gradients pass through each conversion.

- An AsyncCollectiveTensor is waited for, and a replicated DTensor gives its local tensor.
- Other subclasses, and lazily negated, conjugated or zero tensors, are copied. As results in place
  the lazy ones are refused, and so are subclasses with `__torch_dispatch__`.
- Refused are sharded or partial DTensors (pass `to_local()` or `full_tensor()`); meta, fake,
  sparse, nested and MKL-DNN tensors; those with freed storage; and those under `torch.func` or
  forward-mode differentiation.

In the backend:

- Tags go up to 2**31 - 3. SUM on bool is "or". A sparse all_reduce always blocks.
- A store needs only `set` and `get`, and may hold the keys of an earlier attempt.
- An irecv with no message has no timeout until it is waited for, tested or asked for its future.
  `destroy_process_group` cancels it, and finishes collectives and sends.
- Futures' callbacks run in turn, on a thread of the group's. If one blocks, the later ones run on
  another thread, but their calls still start after its own, unless it is waiting for them.
- A process that exits with status 0, or a worker of multiprocessing that returns, is an error only
  to ranks that still need it. Any other end, such as `os._exit`, is a death.
"""

import importlib
from typing import TYPE_CHECKING

from switchyard.paths import include_path, library_path, nccl_library_path
from switchyard.plugin import register

if TYPE_CHECKING:
    from switchyard.communicator import culprits
    from switchyard.fusion import all_reduce_rmsnorm
    from switchyard.memory import zeros
    from switchyard.window import Window

__version__ = "0.1.0"

__all__ = [
    "Window",
    "all_reduce_rmsnorm",
    "culprits",
    "include_path",
    "library_path",
    "nccl_library_path",
    "register",
    "zeros",
]

_MODULE_OF = {
    "Window": "window",
    "all_reduce_rmsnorm": "fusion",
    "culprits": "communicator",
    "zeros": "memory",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("deep_ep", "moe", "ops"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        globals()[name] = value
        return value
