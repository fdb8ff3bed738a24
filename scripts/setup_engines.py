"""Makes an environment with vLLM for this CPU, and SGLang's modules, on this Python's PyTorch.

    python setup_engines.py FOLDER

vLLM's makers publish a wheel for GPUs only. So this installs that wheel, and compiles from their
source archive the CPU kernels that small models need. The result differs from their own CPU build:

- It has attention for heads of 64 only, no top-k or top-p sampling, and neither oneDNN nor AMX, so
  GEMMs are PyTorch's.
- On x86 it takes their model runner for Arm, which needs no Triton, and their kernels for AVX2.
- Their shared-memory collectives are a library apart, FOLDER/lib/vllm_shm.so. Without it, vLLM runs
  on Gloo, as their build for AVX2 does. It is compiled for all that this CPU has.
"""

import platform
import re
import runpy
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils import cpp_extension

PINS = re.findall(r"^\w.*", Path(__file__).with_name("engine-requirements.txt").read_text(), re.M)
ENGINES, DEPENDENCIES = PINS[:3], PINS[3:]
X86 = platform.machine() == "x86_64"
KERNEL_FLAGS = (
    ["-mavx2", "-mf16c"]
    if X86
    else ["-march=armv8.2-a+dotprod+fp16", "-DAT_BUILD_ARM_VEC256_WITH_SLEEF"]
)
# Each list is compiled as one unit, since reading PyTorch's headers takes most of the time.
UNITS = [
    ["cpu_attn", "cpu_isa", "utils", "cpu_fused_moe"],
    ["activation", "layernorm", "pos_encoding", "sampling_kernels", "block_table", "input_batch"]
    + ([] if X86 else ["activation_lut_bf16"]),
]

# The streaming loads and stores that shm.cpp uses, which vLLM's vectors have for AVX-512 alone.
# Each goes before the line that is its key.
STREAMING_FOR_AVX2 = {
    "  explicit INT8Vec64(const void* ptr)\n": """
        INT8Vec64(bool, void* p)
            : reg_low(_mm256_stream_load_si256((__m256i*)p)),
              reg_high(_mm256_stream_load_si256((__m256i*)p + 1)) {}
        void nt_save(int8_t* p) {
          _mm256_stream_si256((__m256i*)p, reg_low);
          _mm256_stream_si256((__m256i*)p + 1, reg_high);
        }
    """,
    "  explicit FP32Vec16(__m256 low, __m256 high) :": """
        FP32Vec16(bool, void* p)
            : reg_low((__m256)_mm256_stream_load_si256((__m256i*)p)),
              reg_high((__m256)_mm256_stream_load_si256((__m256i*)p + 1)) {}
    """,
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=sys.stderr)


def edit(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    if old not in text:
        sys.exit(f"{path} does not have {old!r}")
    path.write_text(text.replace(old, new))


def install(folder: Path) -> Path:
    """Returns the folder of the environment's packages."""
    run(sys.executable, "-m", "venv", "--clear", "--without-pip", folder)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (packages / "torch.pth").write_text(f"{Path(torch.__file__).parents[1]}\n")
    pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install", "-q"]
    pip += ["--disable-pip-version-check", "--no-compile", "--no-warn-conflicts"]
    run(*pip, *DEPENDENCIES)
    run(*pip, "--no-deps", *ENGINES)
    return packages


def fetch_source(folder: Path, scratch: Path) -> Path:
    """pip would build a source archive before it saves one; unearth only downloads."""
    command = [folder / "bin/unearth", "--no-binary", "--download", scratch, ENGINES[0]]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with tarfile.open(next(scratch.glob("vllm-*.tar.gz"))) as archive:
        wanted = (member for member in archive if "/csrc/" in member.name)
        archive.extractall(scratch, wanted, filter="data")
    return next(scratch.glob("vllm-*/csrc"))


def generate_attention(source: Path) -> None:
    generator = runpy.run_path(str(source / "cpu/generate_cpu_attn_dispatch.py"))
    generator["HEAD_DIMS_32"][:], generator["HEAD_DIMS_16"][:] = [64], []
    (source / "cpu/cpu_attn_dispatch_generated.h").write_text(generator["generate_header_file"]())


def unit(source: Path, names: list[str]) -> str:
    return "".join((source / f"cpu/{name}.cpp").read_text() for name in names)


def bindings(source: Path, kernels: str) -> str:
    """vLLM's registrations, without those of functions that `kernels` does not define."""

    def keep(statement: re.Match[str]) -> str:
        function = re.search(r"&(?:\w+::)?(\w+)\s*\);$", statement[0])
        return statement[0] if not function or re.search(rf"\b{function[1]}\(", kernels) else ""

    return re.sub(r"ops\.(def|impl)\(.*?\);", keep, unit(source, ["torch_bindings"]), flags=re.S)


def shared_memory(source: Path) -> str:
    for line, members in STREAMING_FOR_AVX2.items():
        edit(source / "cpu/cpu_types_x86.hpp", line, members + line)
    after_title = unit(source, ["torch_bindings"]).split("// SHM CCL")[1]
    registrations = after_title[after_title.index("ops.def") : after_title.index("#endif")]
    return f"{unit(source, ['shm'])}\nTORCH_LIBRARY_FRAGMENT(_C, ops) {{{registrations}}}\n"


def compile_unit(source: Path, name: str, text: str, flags: list[str]) -> Path:
    path = source / f"cpu/{name}.cc"
    path.write_text(text)
    headers = [source, sysconfig.get_path("include"), *cpp_extension.include_paths()]
    run(
        *("c++", "-std=c++20", "-fPIC", "-fopenmp", "-w", "-DNDEBUG", *flags),
        *("-DVLLM_CPU_EXTENSION", "-DVLLM_STANDALONE_CPU_MRV2", "-DVLLM_NUMA_DISABLED"),
        *(f"-I{each}" for each in headers),
        *("-c", path, "-o", path.with_suffix(".o")),
    )
    return path.with_suffix(".o")


def link(library: Path, objects: list[Path]) -> None:
    folders = (f"-L{each}" for each in cpp_extension.library_paths())
    run("c++", "-shared", "-fopenmp", *objects, *folders, "-lc10", "-ltorch_cpu", "-o", library)


def build(source: Path, vllm: Path, shm_library: Path) -> None:
    generate_attention(source)
    kernels = [unit(source, names) for names in UNITS]
    jobs = [
        ("shm", shared_memory(source), ["-O3", "-march=native"]),
        *((f"kernels{i}", text, ["-O2", *KERNEL_FLAGS]) for i, text in enumerate(kernels)),
        ("bindings", bindings(source, "".join(kernels)), ["-O0", *KERNEL_FLAGS]),
    ]
    with ThreadPoolExecutor() as pool:
        shm, *objects = pool.map(lambda job: compile_unit(source, *job), jobs)
    link(shm_library, [shm])
    link(vllm / "_C.abi3.so", objects)
    (vllm / "_C_AVX2.abi3.so").symlink_to("_C.abi3.so")


def adapt(vllm: Path) -> None:
    cpu = vllm / "platforms/cpu.py"
    edit(cpu, "if cls.get_cpu_architecture() == CpuArchEnum.X86 and not HAS_TRITON:", "if False:")
    edit(cpu, "not HAS_TRITON and cls.get_cpu_architecture() != CpuArchEnum.X86", "True")
    # The kernels are those for AVX2, whatever else the CPU has.
    wider = re.compile(r"torch\.cpu\._is_(amx|avx512)\w*_supported\(\)")
    for path in vllm.rglob("*.py"):
        if wider.search(text := path.read_text()):
            path.write_text(wider.sub("False", text))


def main() -> None:
    folder = Path(sys.argv[1])
    vllm = install(folder) / "vllm"
    adapt(vllm)
    with tempfile.TemporaryDirectory() as scratch:
        build(fetch_source(folder, Path(scratch)), vllm, folder / "lib/vllm_shm.so")


if __name__ == "__main__":
    main()
