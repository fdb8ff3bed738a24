"""CUDA tensors on real GPUs: our backend, and PyTorch's own nccl backend on our libnccl.so.2.

Prints a line for each stage. Without a GPU, it says "skipped" and exits with 77.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

# Ranks are forked, so counting the GPUs must not start CUDA.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import cuda_checks
import fusion_checks
import moe_checks
import switchyard
import torch
import torch.distributed as dist
from forked import new_store, run_ranks, same
from switchyard import compiler
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

Check = Callable[[int, int, torch.device], None]


def graphs(rank: int, size: int, device: torch.device) -> None:
    tensor, graph = torch.ones(4096, device=device), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
    for start in (1.0, 2.0, 3.0):
        tensor.fill_(start)
        graph.replay()
        same(tensor.cpu(), torch.full((4096,), start * size * size))


def training(rank: int, size: int, device: torch.device) -> None:
    """DDP and FSDP2 on a part of each batch follow one process on all of it."""

    def outputs(wrap: Callable[[torch.nn.Module], torch.nn.Module], rows: slice) -> torch.Tensor:
        torch.manual_seed(0)
        layers = (torch.nn.Linear(64, 257), torch.nn.Tanh(), torch.nn.Linear(257, 8))
        model = wrap(torch.nn.Sequential(*layers).to(device))
        batches = torch.randn(5, 4 * size, 64).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            model(batch[rows]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        return model(batches[0]).detach()

    expected, mesh = (
        outputs(lambda model: model, slice(None)),
        init_device_mesh(device.type, (size,)),
    )
    for wrap in (DistributedDataParallel, lambda model: fully_shard(model, mesh=mesh)):
        actual = outputs(wrap, slice(4 * rank, 4 * rank + 4))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def meshes(rank: int, size: int, device: torch.device) -> None:
    """With a device_id, a mesh splits the default group."""
    mesh = init_device_mesh(device.type, (size // 2, 2))
    tensor = torch.tensor([float(rank)], device=device)
    dist.all_reduce(tensor, group=mesh.get_group(1))
    same(tensor.cpu(), torch.tensor([rank // 2 * 4 + 1.0]))


def run_stage(check: Check, backend: str, size: int) -> bool:
    def body(rank: int) -> None:
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        store = new_store("world")
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, device_id=device)
        check(rank, size, device)
        torch.cuda.synchronize()

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        os.environ.update(SW_DEBUG="info", SW_DEBUG_FILE=str(log))
        try:
            run_ranks(body, size, backend=None)
            # PyTorch loads NVIDIA's library beside ours, so look at which one ran.
            assert log.exists() and "has started" in log.read_text(), "Switchyard was not used"
        except AssertionError as error:
            print(f"FAILED   {backend}: {check.__name__}: {error}", flush=True)
            print(log.read_text() if log.exists() else "", file=sys.stderr)
            return False
    print(f"ok       {backend}: {check.__name__}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["switchyard", "nccl"], help="the default is both")
    backend = parser.parse_args().backend
    if not torch.cuda.is_available():
        why = "sees no GPU" if torch.version.cuda else "is a CPU build; set TEST_PYTHON"
        print(f"skipped: PyTorch {torch.__version__} {why}")
        return 77
    if backend is None:
        preload = {"nccl": {"LD_PRELOAD": str(switchyard.nccl_library_path())}, "switchyard": {}}
        command = (sys.executable, __file__, "--backend")
        runs = [
            subprocess.run([*command, name], env=os.environ | more, check=False)
            for name, more in preload.items()
        ]
        return any(run.returncode for run in runs)
    os.environ.update(SW_SOCKET_IFNAME="=lo", NCCL_SOCKET_IFNAME="=lo", GLOO_SOCKET_IFNAME="lo")
    checks: tuple[Check, ...] = cuda_checks.ON_ANY_BACKEND
    if backend == "switchyard":
        compiler.binding()
        checks = (*cuda_checks.ON_OURS, *moe_checks.ON_A_GPU, *fusion_checks.ON_A_GPU)
    # With one GPU, two ranks share it.
    size = max(2, min(torch.cuda.device_count() // 2 * 2, 8))
    passed = [run_stage(check, backend, size) for check in (*checks, graphs, training, meshes)]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
