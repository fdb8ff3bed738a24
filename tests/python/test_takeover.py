"""`switchyard run` on programs that ask PyTorch for Gloo. tests/tools/test_run.py has the rest."""

import os
import re
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from launching import TORCHRUN_FLAGS, TRAINERS, run

RUN = (sys.executable, "-m", "switchyard", "run")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run", *TORCHRUN_FLAGS, "--nproc-per-node=2")

GROUPS = """
import importlib.util, os, sys
import torch
import torch.distributed as dist

dist.init_process_group(*sys.argv[1:])
groups = [dist.group.WORLD, *(dist.new_group(backend=name) for name in ("GLOO", "cpu:gloo"))]
for group in groups:
    tensor = torch.tensor([10.0 ** dist.get_rank()])
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == 11
assert [dist.get_backend(group) for group in groups[1:]] == ["gloo", "cpu:gloo"]
assert dist.get_backend_config(groups[1]) == "cpu:gloo,cuda:gloo"
kinds = {type(group._get_backend(torch.device("cpu"))).__name__ for group in groups}
deep_ep = importlib.util.find_spec("deep_ep") and __import__("deep_ep").Buffer.__module__
os.write(1, f"uses {kinds} and {deep_ep}\\n".encode())
for group in groups:
    dist.barrier(group)
os._exit(0)
"""
OURS = "uses {'ProcessGroupSwitchyard'} and switchyard.deep_ep.buffer"
THEIRS = "uses {'ProcessGroupGloo'} and None"

FEATURES = """
import torch
import torch.distributed as dist
import switchyard
from deep_ep import Buffer

dist.init_process_group("gloo")
x = torch.ones(4, 128, dtype=torch.bfloat16)
for _ in range(3):
    switchyard.all_reduce_rmsnorm(x.clone(), x.clone(), x[0], 1e-6)
buffer, ids = Buffer(dist.group.WORLD, low_latency_mode=True), torch.arange(4).reshape(4, 1)
for _ in range(2):
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, 4, 4, use_fp8=False)
buffer.low_latency_combine(rows, ids, torch.ones(4, 1), handle)
dist.barrier()
"""

# PyTorch's wheels have no MPI, so this stands in for the group that MPI would make.
ON_MPI = """
import torch.distributed as dist

make = lambda *_: dist.ProcessGroup(dist.HashStore(), 5, 8)
dist.Backend._plugins["MPI"] = dist.Backend._BackendPlugin(make, False)
dist.init_process_group("mpi")
"""


def served(output: str) -> list[str]:
    return sorted(re.findall(r"switchyard \S+: (.*served.*)", output))


class Run(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.program = self.folder / "program.py"
        self.program.write_text(GROUPS)

    def test_gloo_groups_use_our_backend_on_either_side_of_torchrun(self) -> None:
        inside = (*TORCHRUN, "--no-python", *RUN, "--", sys.executable, self.program)
        for command in ((*RUN, "--", *TORCHRUN, self.program, "gloo"), inside):
            output = run(*command)
            self.assertEqual(output.count(OURS), 2, output)
            line = "served 6 calls; host: all_reduce 3, barrier 3"
            self.assertEqual(served(output), [f"rank 0 {line}", f"rank 1 {line}"])

    def test_a_rank_that_bypasses_us_says_so(self) -> None:
        output = run(*RUN, "--no-gloo", "--no-deep-ep", "--", *TORCHRUN, self.program, "gloo")
        self.assertEqual(output.count(THEIRS), 2, output)
        self.assertEqual(served(output), ["rank 0 served 0 calls", "rank 1 served 0 calls"])

    def test_a_rank_that_mpi_gives_is_reported(self) -> None:
        self.assertEqual(served(run(*RUN, sys.executable, "-c", ON_MPI)), ["rank 5 served 0 calls"])

    def test_fused_and_moe_calls_are_counted(self) -> None:
        self.program.write_text(FEATURES)
        lines = served(run(*RUN, "--", *TORCHRUN, self.program))
        self.assertEqual(len(lines), 2)
        for line in lines:
            self.assertRegex(line, "all_reduce_rmsnorm 3, .*dispatch 2, combine 1$")

    @unittest.skipUnless((TRAINERS / "complete").exists(), "scripts/test installs the frameworks")
    def test_frameworks_train_to_the_weights_that_they_reach_on_gloo(self) -> None:
        env = os.environ | {
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{TRAINERS}",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "CUDA_VISIBLE_DEVICES": "-1",
            "DS_ACCELERATOR": "cpu",
            "TRITON_CACHE_DIR": str(self.folder),
        }
        program, names = (
            Path(__file__).with_name("trainers.py"),
            ("accelerate", "trainer", "deepspeed"),
        )
        gloo, ours = self.folder / "gloo", self.folder / "ours"
        for folder in (gloo, ours):
            folder.mkdir()
        self.assertEqual(served(run(*TORCHRUN, program, gloo, *names, env=env)), [])
        untrained = torch.load(gloo / "untrained-0.pt")
        # Each in processes of its own, where it makes the group, and where only its calls count.
        for name in names:
            with self.subTest(name):
                lines = served(run(*RUN, "--", *TORCHRUN, program, ours, name, env=env))
                self.assertEqual(len(lines), 2, lines)
                for rank, line in enumerate(lines):
                    self.assertRegex(line, rf"^rank {rank} served \d\d+ calls; host: all_reduce")
                    weights = torch.load(ours / f"{name}-{rank}.pt")
                    # A sum of two terms has only one rounding.
                    right = torch.load(gloo / f"{name}-{rank}.pt")
                    torch.testing.assert_close(weights, right, rtol=0, atol=0)
                    self.assertFalse(any(weights[key].equal(untrained[key]) for key in untrained))


if __name__ == "__main__":
    unittest.main()
