"""The package as users get it: installed outside the tree, from a wheel and from a git URL."""

import json
import os
import shlex
import shutil
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

from launching import EXAMPLES, SOURCE, run, torchrun

PROGRAM = """
import torch
import torch.distributed as dist

dist.init_process_group("switchyard")
tensor = torch.tensor([10.0 ** dist.get_rank()])
dist.all_reduce(tensor)
print(f"the sum is {tensor.item()}.")
"""
# The build has already compiled the kernels for every GPU; here they would only take minutes.
PIP_FLAGS = ("--no-deps", "--quiet", "--config-settings=cmake.define.SW_CUDA_ARCHS=none")


class Installed(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.site = self.folder / "site"
        self.env = {**os.environ, "PYTHONPATH": str(self.site)}

    def python(self, *arguments: object, code: int = 0, **settings: Any) -> str:
        return run(sys.executable, *arguments, env=self.env | settings, cwd=self.folder, code=code)

    def repository(self) -> Path:
        """The tree as it is now, committed elsewhere."""
        copy = self.folder / "repository"
        unwanted = shutil.ignore_patterns("build", "build-*", ".git", ".*_cache", "__pycache__")
        shutil.copytree(SOURCE, copy, ignore=unwanted)
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost")
        run(*git, "init", "-q")
        run(*git, "add", ".")
        run(*git, "-c", "commit.gpgsign=false", "commit", "-qm", "test")
        return copy

    def install(self, what: object, *flags: str) -> None:
        self.python("-m", "pip", "install", *PIP_FLAGS, *flags, "--target", self.site, what)
        shutil.rmtree(self.folder / "repository")

    def all_reduces(self, **settings: str) -> str:
        (self.folder / "program.py").write_text(PROGRAM)
        output = torchrun(2, "program.py", env=self.env | settings, cwd=self.folder)
        self.assertEqual(output.count("the sum is 11.0."), 2, output)
        return output

    def check_commands(self, version: str) -> None:
        def command(name: str, *arguments: object, code: int = 0) -> str:
            return run(self.site / "bin" / name, *arguments, env=self.env | alone, code=code)

        alone = {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
        printed = self.python("-c", "import switchyard; print(switchyard.__version__)")
        self.assertEqual(printed, f"{version}\n")
        info = json.loads(command("sw-info", "--json"))
        self.assertEqual((info["switchyard"], info["gpu_kernels"]), (version, []))
        self.assertIn("SW_CUDA_ARCHS=all pip install", command("sw-info"))
        self.assertIn("unknown command", command("sw-info", "nonsense", code=2))
        command("sw-perf", "all_reduce", "-t", 2, "-e", "1K", "-J", self.folder / "perf.json")
        self.assertEqual(json.loads((self.folder / "perf.json").read_text())["ranks"], 2)

        flags = shlex.split(command("switchyard", "cflags") + command("switchyard", "libs"))
        run("cc", EXAMPLES.parent / "all_reduce.c", *flags, "-o", self.folder / "sum")
        output = command("switchyard", "run", "--", self.folder / "sum")
        self.assertRegex(output, "rank 0 served 1 calls; host: all_reduce 1\n")
        self.assertIn("rank 0 has the sums 1 0 0", output)
        self.assertNotIn("warning", output)

    def test_from_a_git_url(self) -> None:
        self.install(f"git+{self.repository().as_uri()}")
        self.all_reduces()
        self.assertIn("all_reduce", run(self.site / "bin/sw-perf", "--help", env=self.env))

    def test_from_a_wheel(self) -> None:
        repository = self.repository()
        run(repository / "scripts/wheel", "--archs", "none", self.folder)
        [wheel] = self.folder.glob("switchyard-*-py3-none-manylinux_*.whl")
        self.install(wheel, "--no-index")
        self.check_commands(version=wheel.name.split("-")[1])
        package = self.site / "switchyard"
        self.assertTrue((package / "py.typed").exists())
        printed = dict(line.split() for line in self.python("-m", "switchyard").splitlines())
        self.assertTrue(Path(printed["library"]).is_relative_to(package))
        self.assertTrue((Path(printed["include"]) / "switchyard.h").exists())
        nccl = self.python("-m", "switchyard", "nccl").strip()
        call = f"import ctypes; assert not ctypes.CDLL({nccl!r}).ncclGetUniqueId(bytes(128))"
        self.python("-c", call, LD_LIBRARY_PATH="")

        cache: dict[str, Any] = {"TORCH_EXTENSIONS_DIR": str(self.folder / "cache")}
        build = ("-m", "switchyard", "build")
        self.assertIn("compiler is needed", self.python(*build, code=1, CXX="absent", **cache))
        unwritable = self.python(*build, code=1, TORCH_EXTENSIONS_DIR=str(package / "py.typed"))
        self.assertIn("set TORCH_EXTENSIONS_DIR", unwritable)
        first = self.all_reduces(CXXFLAGS="-O0 -Wall -Wextra -Werror", **cache)
        self.assertEqual(first.count("switchyard: compiling"), 1, first)
        self.assertIn(cache["TORCH_EXTENSIONS_DIR"], self.python(*build, CXX="absent", **cache))


if __name__ == "__main__":
    unittest.main()
