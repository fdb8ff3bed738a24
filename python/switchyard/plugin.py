"""Makes the name "switchyard" known to torch.distributed."""

import os

BACKEND = "switchyard"
DEVICES = ("cpu", "cuda")


def _create(options: object, _pg_options: object) -> object:
    from switchyard import backend

    return backend.create(options)


def register() -> None:
    """Register the backend. `import torch` does so, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    import torch.distributed as dist

    if not dist.is_available() or BACKEND in dist.Backend.backend_list:
        return
    dist.Backend.register_backend(BACKEND, _create, extended_api=True, devices=list(DEVICES))
    if os.environ.get("SW_REPLACE_GLOO") or os.environ.get("SW_REPORT_CALLS"):
        from switchyard import takeover

        takeover.install()
