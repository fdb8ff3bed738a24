"""`switchyard run`: gives a command the environment in which it runs on Switchyard.

This process then becomes the command, so its exit status, signals and terminal need no forwarding.
Nothing is added to Python's start-up: PyTorch and the engines find us by their entry points.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from switchyard import paths

_PARTS = {
    "nccl": "keep NVIDIA's NCCL",
    "gloo": "keep Gloo in PyTorch",
    "deep-ep": "keep DeepEP",
    "plugins": "leave the plugins for vLLM and SGLang off",
    "report": "print no line of served calls",
}
# As env and timeout have them.
_OWN_FAILURE, _NOT_EXECUTABLE, _NOT_FOUND = 125, 126, 127


def _fail(text: str, status: int = _OWN_FAILURE) -> NoReturn:
    print(f"switchyard: {text}", file=sys.stderr)
    sys.exit(status)


def _prepended(folder: Path, value: str) -> str:
    if ":" in str(folder):
        _fail(f"a search path cannot hold {folder}; install the package where there is no colon")
    return f"{folder}:{value}" if value else str(folder)


def _for_nccl(old: Mapping[str, str]) -> dict[str, str]:
    library = paths.nccl_library_path()
    # Ours goes last, since a sanitizer's runtime must be first.
    preloaded = re.findall(r"[^: ]+", old.get("LD_PRELOAD", ""))
    preloaded = [each for each in preloaded if not Path(each).name.startswith("libnccl.so")]
    # A space would split the path, so the loader is left to search for it.
    preloaded.append(library.name if " " in str(library) else str(library))
    return {
        "LD_PRELOAD": ":".join(preloaded),
        "LD_LIBRARY_PATH": _prepended(library.parent, old.get("LD_LIBRARY_PATH", "")),
        # With these, an engine opens another library by its path.
        **dict.fromkeys(old.keys() & {"VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"}, str(library)),
    }


def _for_open_mpi(parts: Collection[str], old: Mapping[str, str]) -> dict[str, str]:
    """Its mpirun passes no variable on to other hosts, so its daemons there start under `run` too.
    Its ways to list variables exclude each other, and the user may have taken any of them."""
    if shlex.quote(sys.executable) != sys.executable:
        return {}  # mpirun splits the words at spaces, and hands them to a shell
    flags = [f"--no-{part}" for part in _PARTS if part not in parts]
    start = " ".join([sys.executable, "-m switchyard run --daemon", *flags])
    daemons = {"OMPI_MCA_orte_launch_agent": "orted", "PRTE_MCA_prte_launch_agent": "prted"}
    return {name: old.get(name, f"{start} {daemon}") for name, daemon in daemons.items()}


def _variables(parts: Collection[str], old: Mapping[str, str]) -> dict[str, str]:
    """Those to set, in the environment `old`."""
    new = {
        "SW_REPLACE_GLOO": str(int("gloo" in parts)),
        "SW_PLUGINS": str(int("plugins" in parts)),
        "SW_REPORT_CALLS": str(int("report" in parts)),
    }
    if "gloo" in parts and old.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        _fail("Gloo cannot be replaced with TORCH_DEVICE_BACKEND_AUTOLOAD; unset it, or --no-gloo")
    if "nccl" in parts:
        new |= _for_nccl(old)
    if "deep-ep" in parts:
        new["PYTHONPATH"] = _prepended(paths.drop_in_path(), old.get("PYTHONPATH", ""))
    return new | _for_open_mpi(parts, old)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
        _fail(f"cannot run {command[0]}: {error.strerror}", status)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for part, text in _PARTS.items():
        parser.add_argument(
            f"--no-{part}", dest="left_out", action="append_const", const=part, help=text
        )
    # The command starts ranks only after it has returned, so it has no line of its own.
    parser.add_argument("--daemon", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, help="a program or a launcher, with its arguments"
    )


def main(options: argparse.Namespace) -> NoReturn:
    command = options.command[options.command[:1] == ["--"] :]
    if not command or not command[0]:
        _fail("run needs a command, as in `switchyard run -- python train.py`", 2)
    for path in (paths.nccl_library_path(), paths.reporter_path()):
        if not path.exists():
            _fail(f"{path} is missing; install the package with `pip install .`")
    parts = set(_PARTS) - set(options.left_out or ())
    environment = {**os.environ, **_variables(parts, os.environ)}
    if "report" in parts and not options.daemon:
        environment["SWITCHYARD_RUN"] = name = os.urandom(16).hex()
        subprocess.run([paths.reporter_path(), name], check=False)
    become(command, environment)
