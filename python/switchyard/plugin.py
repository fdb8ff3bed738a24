"""Makes the name "switchyard" known to torch.distributed."""

from datetime import timedelta

BACKEND = "switchyard"


def _create(store: object, rank: int, size: int, timeout: timedelta) -> object:
    from switchyard import compiler

    return compiler.binding().create(store, rank, size, timeout)


def register() -> None:
    """Register the backend. `import torch` does so, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    import torch.distributed as dist

    if dist.is_available() and BACKEND not in dist.Backend.backend_list:
        dist.Backend.register_backend(BACKEND, _create, devices=["cpu", "cuda"])
