"""When the plugins load, and when they refuse to, through each engine's own loader."""

import importlib.util
import os
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from launching import run

LOADERS = {
    "vllm": "from vllm.plugins import load_general_plugins as load",
    "sglang": "from sglang.srt.plugins import load_plugins as load",
}


def load(engine: str, code: int = 0, **variables: str) -> str:
    """What a process prints that loads the engine's plugins."""
    program = f"""{LOADERS[engine]}
import os, sys
before = dict(os.environ), list(sys.meta_path)
load()
print("changed:", before != (dict(os.environ), sys.meta_path))"""
    return run(sys.executable, "-c", program, env=os.environ | variables, code=code)


def load_later_release(engine: str, file: str, old: str, new: str) -> str:
    """The release is the installed one, with one change."""
    spec = importlib.util.find_spec(engine)
    assert spec and spec.origin
    with tempfile.TemporaryDirectory() as folder:
        package, record = Path(folder, engine), Path(folder, f"{engine}-99.dist-info")
        shutil.copytree(Path(spec.origin).parent, package, copy_function=os.symlink)
        text = (package / file).read_text()
        (package / file).unlink()
        (package / file).write_text(text.replace(old, new))
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {engine}\nVersion: 99\n")
        path = f"{folder}:{os.environ['PYTHONPATH']}"
        return load(engine, code=1, SW_PLUGINS="1", PYTHONPATH=path)


class Loading(unittest.TestCase):
    def test_nothing_changes_unless_asked(self) -> None:
        for engine in LOADERS:
            self.assertIn("changed: False", load(engine))
        self.assertIn("changed: True", load("sglang", SW_PLUGINS="1"))

    def test_a_bad_setting_stops_sglang(self) -> None:
        self.assertRegex(load("sglang", code=1, SW_PLUGINS="perhaps"), "cannot load.*SW_PLUGINS")

    def test_a_function_that_is_gone_stops_vllm(self) -> None:
        output = load_later_release("vllm", "platforms/cpu.py", "get_device_communicator_", "get_")
        self.assertRegex(
            output,
            r"does not fit vllm 99: vllm.platforms.cpu has no CpuPlatform.get_device_communicator_"
            r"cls\. It is tested with vllm 0\.36\.0",
        )

    def test_other_parameters_stop_sglang(self) -> None:
        file = "srt/distributed/parallel_state.py"
        output = load_later_release("sglang", file, "use_mscclpp: bool,", "use_other: bool,")
        self.assertRegex(output, r"sglang 99: .*__init__ takes .*use_other.* with sglang 1\.0\.1")

    def test_a_variable_that_is_gone_stops_sglang(self) -> None:
        output = load_later_release("sglang", "srt/environ.py", "PCIE_IPC", "PCIE")
        self.assertIn("does not read SGLANG_ENABLE_PCIE_IPC_ALLREDUCE", output)


if __name__ == "__main__":
    unittest.main()
