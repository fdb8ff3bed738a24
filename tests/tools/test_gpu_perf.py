"""sw-perf with ranks as threads, and on the simulator's GPUs. No test depends on a time."""

import json
import shutil
from typing import Any

from support import BUILD, SIMULATOR, Case, Word, launched, main

ALONE = BUILD / "tests/bin/perf_without_mpi"
OUR_NCCL = BUILD / "lib/switchyard/libnccl.so.2"
BRIEF = ["-n", "2", "-w", "1", "--rounds", "1"]
ROOMY = {"SW_GPU_STAGING": "1M"}  # one stripe takes 1 KiB as packets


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
        self.assertNotIn("counts", report["rows"][0]["in_place"])
        self.assertNotIn("COUNTED", self.output)

    def test_ranks_share_a_gpu_beside_its_copy_and_times_are_marked(self) -> None:
        report = self.report(perf("all_reduce -t 3 -G 2 -R 2 -c 2 --vs copy"), GPUSIM_DEVICES="1")
        keys = ("ranks", "gpus", "graph_launches", "memory", "simulated")
        self.assertEqual([report[key] for key in keys], [3, 1, 2, "library", True])
        timing = report["rows"][0]["out_of_place"]
        self.assertEqual((timing["checked"], timing["baseline"]["checked"]), (True, False))
        self.assertIn("# SIMULATED: ", self.output)

    def counts(self, arguments: str, keys: str, place: str = "out_of_place", **env: str) -> Any:
        row = self.report(perf(arguments), **ROOMY | env)["rows"][0]
        return [row[place]["counts"].get(key) for key in keys.split()]

    def test_counts_stand_beside_the_least(self) -> None:
        # Packets double 1 KiB for each of three peers, and each also gets a header of 32 bytes.
        # The second launch is the kernel with which a graph reports its replay.
        keys = "peer_written link least_link least_memory trips least_trips launches driver_calls"
        sent = 3 * (2048 + 32)
        self.assertEqual(
            self.counts("all_reduce -g 4 -G 1", keys), [sent, sent, 1536, 2048, 1, 1, 2, 1]
        )
        self.assertRegex(self.output, r"# COUNTED .* not times")
        self.assertRegex(
            self.output, rf"\n# +1024 +float .* in .* {sent} +1536 +1 +1 +2 +1 +99.8\n"
        )

    def test_the_least_follows_the_collective(self) -> None:
        keys = "least_link least_memory least_trips"
        for arguments, place, least in [
            ("all_gather -g 4", "in_place", [768, 1024, 1]),
            ("gather -g 4", "in_place", [768, 768, 1]),
            ("reduce_scatter -g 4", "out_of_place", [768, 1280, 1]),
            ("broadcast -g 2", "out_of_place", [1024, 2048, 1]),
            ("all_reduce --gpu 1", "in_place", [0, 0, 0]),
            ("all_reduce -g 4 -b 64K -e 64K", "in_place", [65536, 131072, 1]),  # multimem
            ("rmsnorm -g 2 --hidden 128 --sharded 1", "in_place", [1024, 2048 + 3 * 512, 1]),
        ]:
            with self.subTest(arguments):
                self.assertEqual(self.counts(arguments, keys, place), least)

    def test_traffic_through_the_host_has_no_count_of_trips(self) -> None:
        written, trips = self.counts("sendrecv -g 2", "host_written trips", SW_P2P_DISABLE="1")
        self.assertGreaterEqual(written, 1024)
        self.assertIsNone(trips)
        self.assertIn(" approximate\n", self.output)

    def test_moe_counts_both_calls(self) -> None:
        # With all four experts chosen, each token goes to the other rank and has two rows there.
        shape = "--tokens 4 --hidden 256 --experts 4 --top_k 4 --routing uniform --mode low_latency"
        [row] = self.report([ALONE, "moe", "-g", "2", *BRIEF, *shape.split()])["rows"]
        batch = 4 * 512
        for key, rows_sent in (("dispatch_counts", 1), ("combine_counts", 2)):
            counts = row[key]
            self.assertEqual(
                [counts[k] for k in ("least_link", "least_memory", "trips", "launches")],
                [batch, 5 * batch, 1, 2],
            )
            self.assertEqual(counts["link"] // batch, rows_sent)
        self.assertRegex(self.output, r"\n# +4 low_latency +uniform +combine ")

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
        self.assertEqual(report["nccl"], {"version": 23203, "is_switchyard": True})
        self.assertTrue(report["rows"][0]["in_place"]["baseline"]["checked"])
        self.assertIn("which is Switchyard too", self.output)

    def test_processes_may_have_several_ranks_each(self) -> None:
        if not (BUILD / "tests/bin/faulty_perf").exists():
            self.skipTest("MPI is missing")
        report = self.report(launched(2, *perf("alltoall -g 2", BUILD / "bin/sw-perf")))
        self.assertEqual([report[key] for key in ("ranks", "threads", "gpus")], [4, 2, 4])
        counts = report["rows"][0]["out_of_place"]["counts"]
        self.assertEqual([counts[key] for key in ("trips", "link")], [1, 3 * (2 * 256 + 32)])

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
