"""Which GPUs cmake/Cuda.cmake compiles for. Scripts stand in for nvcc and nvidia-smi."""

import os
import re

from support import SOURCE, Case, Word, main

CMAKE = os.environ.get("TEST_CMAKE", "cmake")
PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(Probe NONE)
include({SOURCE}/cmake/Cuda.cmake)
message(STATUS "chosen: ${{SW_CUDA_CODES}}")
"""


class Archs(Case):
    def command(self, archs: str, present: str, known: str = "75 80 86 90 100 120") -> list[Word]:
        scripts = {
            "nvcc": f"printf 'sm_%s\\n' {known}",
            "nvidia-smi": f"printf '%s\\n' {present}" if present else "echo driver 5.1; exit 9",
        }
        for name, text in scripts.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.folder / name).chmod(0o755)
        (self.folder / "CMakeLists.txt").write_text(PROJECT)
        path = f"PATH={self.folder}:{os.environ['PATH']}"
        flags = [f"-DSW_NVCC={self.folder}/nvcc", f"-DSW_CUDA_ARCHS={archs}"]
        return ["env", path, CMAKE, "-S", ".", "-B", "build", *flags]

    def chosen(self, *arguments: str) -> str:
        return str(re.findall("chosen: ?(.*)", self.succeeds(self.command(*arguments)))[0])

    def test_native_takes_each_generation_that_is_present(self) -> None:
        self.assertEqual(self.chosen("native", "9.0 9.0"), "90")
        self.assertEqual(self.chosen("native", "12.1 10.3 8.9 8.6"), "80;100;120")

    def test_with_no_gpu_that_nvcc_can_serve_it_takes_all(self) -> None:
        for present in ("", "7.5", "13.0"):
            self.assertEqual(self.chosen("native", present), "80;90;100")
        self.assertEqual(self.chosen("native", "10.0", "80 90"), "80;90")

    def test_a_request_does_not_depend_on_what_is_present(self) -> None:
        for archs, right in {"all": "80;90;100", "100,8.0": "80;100", "none": ""}.items():
            self.assertEqual(self.chosen(archs, "9.0"), right)
        self.fails(self.command("hopper", "9.0"), 1, 'SW_CUDA_ARCHS is "hopper"')

    def test_what_cannot_be_built_is_a_warning_unless_all_is_required(self) -> None:
        command = self.command("90,130", "")
        self.fails(command, 0, "No kernels for sm_130")
        self.fails([*command, "-DSW_REQUIRE_ALL=ON"], 1, "No kernels for sm_130")


if __name__ == "__main__":
    main()
