"""Starts programs as a user would, with torchrun on loopback."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
EXAMPLES = SOURCE / "examples" / "pytorch"
TRAINERS = SOURCE / "build-trainers"  # accelerate and DeepSpeed
DEADLINE_S = 600
TORCHRUN_FLAGS = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")


def run(
    *command: object, env: Mapping[str, str] | None = None, cwd: Path | None = None, code: int = 0
) -> str:
    """All that the command prints. It must exit with `code`."""
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=env,
        cwd=cwd,
    ) as process:
        try:
            output = process.communicate(timeout=DEADLINE_S)[0]
        finally:
            process.send_signal(signal.SIGTERM)  # which torchrun passes on to its ranks
    assert process.returncode == code, f"{command} ended with {process.returncode}:\n{output}"
    return output


def torchrun(
    ranks: int,
    *program: object,
    python: object = sys.executable,
    env: Mapping[str, str] = os.environ,
    cwd: Path | None = None,
) -> str:
    launcher = (python, "-m", "torch.distributed.run", *TORCHRUN_FLAGS, f"--nproc-per-node={ranks}")
    return run(*launcher, *program, env=env, cwd=cwd)
