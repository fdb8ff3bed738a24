"""Where the package keeps the C library, its libnccl and their headers."""

from pathlib import Path

# Links are not followed: a build tree makes the package out of links to the sources.
_PACKAGE = Path(__file__).absolute().parent


def library_path() -> Path:
    """libswitchyard.so.0, which the package itself uses."""
    return _PACKAGE / "lib" / "libswitchyard.so.0"


def signals_library_path() -> Path:
    return _PACKAGE / "lib" / "libswitchyard_signals.so"


def nccl_library_path() -> Path:
    """libnccl.so.2, for LD_PRELOAD or a setting such as VLLM_NCCL_SO_PATH."""
    return _PACKAGE / "lib" / "switchyard" / "libnccl.so.2"


def include_path() -> Path:
    """The folder that holds switchyard.h."""
    return _PACKAGE / "include"


def drop_in_path() -> Path:
    """A folder for PYTHONPATH, with which `import deep_ep` gives switchyard.deep_ep."""
    return _PACKAGE / "drop_in"


def program_path(name: str) -> Path:
    """sw-info or sw-perf."""
    return _PACKAGE / "bin" / name


def reporter_path() -> Path:
    return _PACKAGE / "lib" / "switchyard" / "sw-report"
