"""What scripts/gpu-check finds on a machine. As a program, this prints the GPUs as JSON."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COMPUTE_CAPABILITY = (75, 76)  # the driver's attributes


class NoGpuError(Exception):
    pass


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: int
    memory_size: int


@dataclass(frozen=True)
class Machine:
    gpus: list[Gpu]
    build: Path
    scratch: Path
    nccl: Path | None = None
    nccl_tests: Path | None = None

    @property
    def simulated(self) -> bool:
        return "simulated" in self.gpus[0].name

    @property
    def our_nccl(self) -> Path:
        return self.build / "lib/switchyard/libnccl.so.2"


def _ask_driver() -> list[tuple[str, int, int]]:
    driver = ctypes.CDLL("libcuda.so.1")
    if error := driver.cuInit(0):
        raise OSError(f"cuInit failed with error {error}")
    count, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, size = ctypes.create_string_buffer(128), ctypes.c_size_t()
    driver.cuDeviceGetCount(ctypes.byref(count))
    gpus = []
    for device in range(count.value):
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceTotalMem_v2(ctypes.byref(size), device)
        for value, attribute in zip((major, minor), COMPUTE_CAPABILITY, strict=True):
            driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
        gpus.append((name.value.decode(), 10 * major.value + minor.value, size.value))
    return gpus


def output_of(*command: str, limit_s: float = 10) -> str:
    """Empty if the command is missing, fails or hangs."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=limit_s, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def find_gpus() -> list[Gpu]:
    """Asks in a process of its own, which a bad driver may crash or hang."""
    found = json.loads(
        output_of(sys.executable, __file__, limit_s=60) or '"the driver hung or crashed"'
    )
    if isinstance(found, str) or not found:
        raise NoGpuError(found or "the driver lists none")
    return [Gpu(*entry) for entry in found]


def torch_python() -> str:
    return os.environ.get("TEST_PYTHON") or sys.executable


def find_package(name: str) -> Path | None:
    """Its folder in that Python, without the time that an import takes."""
    code = f"import importlib.util as u; print(*u.find_spec({name!r}).submodule_search_locations)"
    folder = output_of(torch_python(), "-c", code)
    return Path(folder) if folder else None


def _toolkit() -> Path:
    return Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def find_sanitizer() -> str | None:
    return shutil.which("compute-sanitizer") or shutil.which(f"{_toolkit()}/bin/compute-sanitizer")


def find_nccl() -> Path | None:
    """NVIDIA's: that of PyTorch's wheels, the toolkit or the system."""
    wheel = find_package("nvidia.nccl")
    folders = [wheel / "lib"] if wheel else []
    folders += [_toolkit() / "lib64", _toolkit() / "lib", Path("/usr/lib64")]
    folders += Path("/usr/lib").glob("*-linux-gnu")
    return next((f / "libnccl.so.2" for f in folders if (f / "libnccl.so.2").exists()), None)


if __name__ == "__main__":
    try:
        print(json.dumps(_ask_driver()))
    except OSError as failure:
        print(json.dumps(str(failure)))
