"""The installed tree, after a move: its layout, its programs, and building against it."""

import os
import re
import shlex
import shutil
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import BUILD, SOURCE, Case, launched, main

CMAKE = os.environ.get("TEST_CMAKE", "cmake")
COMPILER = os.environ.get("TEST_CC", "cc")
needs_mpi = unittest.skipUnless((BUILD / "tests/bin/faulty_perf").exists(), "MPI is missing")


class Installed(Case):
    prefix: Path

    @classmethod
    def setUpClass(cls) -> None:
        folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, folder)
        cls.prefix = folder / "moved"

    def setUp(self) -> None:
        super().setUp()
        if not self.prefix.exists():
            first = self.prefix.with_name("first")
            self.succeeds([CMAKE, "--install", BUILD, "--prefix", first], DESTDIR="")
            first.rename(self.prefix)

    def test_layout(self) -> None:
        for name in [
            "lib/libswitchyard.so",
            "lib/switchyard/libnccl.so.2",
            "lib/pkgconfig/switchyard.pc",
            "include/switchyard.h",
            "include/switchyard/nccl/nccl.h",
        ]:
            self.assertTrue((self.prefix / name).is_file(), name)
        self.assertIn("Transports", self.succeeds([self.prefix / "bin/sw-info"]))

    def test_the_library_needs_only_libc_and_exports_only_its_own_names(self) -> None:
        library = self.prefix / "lib/libswitchyard.so"
        dynamic = self.succeeds(["readelf", "-d", library], LC_ALL="C")
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
        self.assertEqual([name for name in needed if not name.startswith("ld-")], ["libc.so.6"])
        names = self.succeeds(["nm", "-D", "--defined-only", "-j", library]).split()
        self.assertIn("sw_all_reduce", names)
        self.assertEqual([name for name in names if not name.startswith("sw_")], [])

    @needs_mpi
    def test_sw_perf_finds_our_libraries_despite_another_nccl(self) -> None:
        (self.folder / "libnccl.so.2").write_text("not ours")
        program, path = self.prefix / "bin/sw-perf", str(self.folder)
        loaded = self.succeeds(["ldd", program], LD_LIBRARY_PATH=path)
        self.assertEqual(loaded.count(f"=> {self.prefix}/"), 2, loaded)
        job = launched(2, program, "all_reduce", "-e", "1K", "-n", "1", "--rounds", "1")
        self.assertIn(": 0 OK", self.succeeds(job, LD_LIBRARY_PATH=path))

    def configure(self, source: Path) -> None:
        flags = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DCMAKE_C_COMPILER={COMPILER}"]
        self.succeeds([CMAKE, "-S", source, "-B", "build", *flags])

    def check_examples(self, folder: Path, **settings: str) -> None:
        """Over ranks 0 to 2, the sums of 1, r and r squared are 3, 3 and 5."""
        sums = self.succeeds(launched(3, folder / "all_reduce"), **settings)
        self.assertCountEqual(sums.splitlines(), [f"rank {r} has the sums 3 3 5" for r in range(3)])
        greetings = self.succeeds(launched(3, folder / "put_signal"), **settings)
        expected = [f'rank {(r + 1) % 3} got "hello from rank {r}"' for r in range(3)]
        self.assertCountEqual(greetings.splitlines(), expected)
        story = self.succeeds([folder / "recover"], **settings)
        self.assertRegex(story, r"lost a rank: .*rank 2 \(")
        self.assertIn("step 5 on 3 ranks: 125250\nstep 6 on 4 ranks: 180300\n", story)
        pages = self.two_jobs(folder / "kv_cache", "prefill", 2, "decode", 2, **settings)
        self.assertCountEqual(pages, [f"decode rank {r} has 8 layers of 5 pages" for r in (0, 1)])
        news = self.two_jobs(folder / "weight_update", "train", 2, "serve", 3, **settings)
        expected = [f"server {r} has version {v}" for r in range(3) for v in (1, 2, 3)]
        self.assertCountEqual(news, expected)

    def two_jobs(
        self, program: Path, first: str, ranks: int, second: str, others: int, **settings: str
    ) -> list[str]:
        """Start a program under two launchers at once, and return the second job's lines."""
        path = self.folder / "id.bin"
        with ThreadPoolExecutor() as pool:
            # Open MPI's launchers race to make their folder, so the second waits for the first.
            done = pool.submit(self.succeeds, launched(ranks, program, first, path), **settings)
            while not path.exists() and not done.done():
                time.sleep(0.01)
            output = self.succeeds(launched(others, program, second, path), **settings)
            done.result()
        return output.splitlines()

    @needs_mpi
    def test_examples_build_with_cmake(self) -> None:
        self.configure(SOURCE / "examples")
        self.succeeds([CMAKE, "--build", "build"])
        self.check_examples(self.folder / "build")

    @needs_mpi
    @unittest.skipUnless(shutil.which("pkg-config"), "pkg-config is missing")
    def test_examples_build_with_pkg_config(self) -> None:
        path = str(self.prefix / "lib/pkgconfig")
        flags = self.succeeds(
            ["pkg-config", "--cflags", "--libs", "switchyard"], PKG_CONFIG_PATH=path
        )
        for name in ("all_reduce", "kv_cache", "put_signal", "recover", "weight_update"):
            source = SOURCE / f"examples/{name}.c"
            self.succeeds([COMPILER, "-std=c11", source, *shlex.split(flags), "-o", name])
        self.check_examples(self.folder, LD_LIBRARY_PATH=str(self.prefix / "lib"))

    def test_the_package_is_found_in_lower_case_too(self) -> None:
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.20)\n"
            "project(user C)\n"
            "find_package(switchyard REQUIRED)\n"
            "get_target_property(headers Switchyard::switchyard INTERFACE_INCLUDE_DIRECTORIES)\n"
            'file(WRITE headers.txt "${headers}")\n'
        )
        self.configure(self.folder)
        headers = (self.folder / "headers.txt").read_text().split(";")
        self.assertEqual(set(headers), {str(self.prefix / "include")})


if __name__ == "__main__":
    main()
