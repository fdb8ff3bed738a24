"""DeepEP's V1 interface on Switchyard, for CPU and CUDA tensors."""

import sys

import torch

from switchyard.deep_ep import buffer, utils
from switchyard.deep_ep.buffer import Buffer
from switchyard.deep_ep.config import Config
from switchyard.deep_ep.utils import EventHandle, EventOverlap

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "install", "topk_idx_t"]

topk_idx_t = torch.int64


def install() -> None:
    """Make `import deep_ep` give this package from now on, in this process."""
    ours = sys.modules[__name__]
    if sys.modules.setdefault("deep_ep", ours) is not ours:
        raise ImportError("another deep_ep has been imported already; call install() earlier")
    sys.modules.update({"deep_ep.buffer": buffer, "deep_ep.utils": utils})
