"""sw-perf with ranks as threads, and on the simulator's GPUs. No test depends on a time."""

import json
import shutil
from typing import Any

from support import BUILD, SIMULATOR, Case, Word, launched, main

ALONE = BUILD / "tests/bin/perf_without_mpi"
OUR_NCCL = BUILD / "lib/switchyard/libnccl.so.2"
BRIEF = ["-n", "2", "-w", "1", "--rounds", "1"]


def perf(arguments: str, program: Word = ALONE) -> list[Word]:
    return [program, *BRIEF, "-b", "1K", "-e", "1K", *arguments.split()]


class GpuPerf(Case):
    def report(self, command: list[Word], **settings: str) -> Any:
        self.output = self.succeeds([*command, "-J", "out.json"], **SIMULATOR | settings)
        return json.loads((self.folder / "out.json").read_text())

    def test_threads_are_ranks_on_host_memory_without_mpi(self) -> None:
        report = self.report(perf("all_gather -t 3 -g 1"))
        self.assertEqual([report[k] for k in ("ranks", "threads", "mpi")], [3, 3, "no MPI"])
        self.assertNotIn("gpu", report)
        self.assertTrue(report["rows"][0]["in_place"]["checked"])

    def test_ranks_share_a_gpu_beside_its_copy_and_times_are_marked(self) -> None:
        report = self.report(perf("all_reduce -t 3 -G 2 -R 2 -c 2 --vs copy"), GPUSIM_DEVICES="1")
        keys = ("ranks", "gpus", "graph_launches", "memory", "simulated")
        self.assertEqual([report[key] for key in keys], [3, 1, 2, "library", True])
        timing = report["rows"][0]["out_of_place"]
        self.assertEqual((timing["checked"], timing["baseline"]["checked"]), (True, False))
        self.assertIn("# SIMULATED: ", self.output)

    def test_flags_combine_on_gpus(self) -> None:
        for flags in (
            "reduce -g 3 -r all -d bf16 -o mulsum -u 1 -R 1 -m 2 -G 1",
            "reduce_scatter -g 2 -z 1 -b 0 -i 1K --memory mixed -a 1",
            "all_reduce -t 2 --gpu yes -d half --vs float",
        ):
            with self.subTest(flags):
                self.assertIn(" 0 OK", self.succeeds(perf(flags), **SIMULATOR))

    def test_another_library_is_timed_and_checked_beside_ours(self) -> None:
        other = shutil.copy(OUR_NCCL, self.folder)
        report = self.report(perf(f"all_reduce -g 2 -G 1 -R 2 --nccl {other}"))
        self.assertEqual(report["nccl"], {"version": 22707, "is_switchyard": True})
        self.assertTrue(report["rows"][0]["in_place"]["baseline"]["checked"])
        self.assertIn("which is Switchyard too", self.output)

    def test_processes_may_have_several_ranks_each(self) -> None:
        if not (BUILD / "tests/bin/faulty_perf").exists():
            self.skipTest("MPI is missing")
        report = self.report(launched(2, *perf("alltoall -g 2", BUILD / "bin/sw-perf")))
        self.assertEqual([report[key] for key in ("ranks", "threads", "gpus")], [4, 2, 4])

    def test_a_wrong_result_on_a_gpu_is_found(self) -> None:
        faulty = BUILD / "tests/bin/faulty_perf"
        if not faulty.exists():
            self.skipTest("MPI is missing")
        for flags in ("--gpu 1", "-G 1"):
            command = launched(2, *perf(f"all_reduce {flags}", faulty))
            output = self.fails(command, 1, "library gave wrong results", FAULT="max", **SIMULATOR)
            self.assertIn(" FAILED", output)

    def test_what_cannot_run_is_named(self) -> None:
        for flags, status, message in [
            ("-g 3", 1, "-g is 3, but there are 2 GPUs"),
            (f"-t 3 --nccl {OUR_NCCL}", 1, "rank 2 shares one"),
            (f"-g 2 --nccl {OUR_NCCL}", 1, "is the library under test"),
            ("-g 2 --nccl ./absent.so", 1, "cannot load NCCL: ./absent.so"),
            ("-g 2 --nccl libm.so.6", 1, "libm.so.6 is not NCCL"),
            ("--vs nccl", 2, "needs --nccl"),
            ("--vs float --nccl x", 2, "leave out --vs float"),
            ("--vs mpi", 2, "built without MPI"),
            ("--vs copy -a 1", 2, "the slowest rank's time"),
            ("-G 1 -z 1", 2, "which a graph (-G) cannot"),
            ("-t 16 -g 8", 2, "128 ranks; the most is 64"),
        ]:
            with self.subTest(flags):
                command = perf(f"all_reduce {flags}")
                self.fails(command, status, message, GPUSIM_DEVICES="2", **SIMULATOR)
        self.fails(
            perf("reduce --gpu 1"), 1, "cuInit failed", CUDA_VISIBLE_DEVICES="-1", **SIMULATOR
        )
        self.fails(perf("reduce"), 1, "start it without mpirun", PMIX_RANK="0")


if __name__ == "__main__":
    main()
