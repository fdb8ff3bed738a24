"""Switchyard for PyTorch: the "switchyard" backend of torch.distributed, and windows as tensors.

PyTorch imports this package while it is itself being imported, so whatever needs torch or the C
library is loaded on first use.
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
        if name in ("deep_ep", "moe"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        globals()[name] = value
        return value
