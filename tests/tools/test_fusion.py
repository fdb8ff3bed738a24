"""sw-perf rmsnorm, sw-perf overlap, their cases in the scripts, and the example on OpenBLAS."""

import json
import re
import unittest

from support import BUILD, SOURCE, Case, Word, launched, main

PERF = BUILD / "bin/sw-perf"
EXAMPLE = BUILD / "bin/gemm_overlap"
BRIEF = ["-n", "1", "--rounds", "1"]


@unittest.skipUnless(PERF.exists(), "sw-perf is not built")
class Fusion(Case):
    def test_rmsnorm_checks_both_sides_on_whole_rows(self) -> None:
        for flags, name, element in [
            ("-d half --sharded 1", "rmsnorm_sharded", 2),
            ("--vs mpi", "rmsnorm", 4),
        ]:
            sizes = f"--hidden 1000 -b 1 -e {element * 17}000 -f 4 --json r.json"
            self.succeeds(launched(3, PERF, "rmsnorm", *f"{flags} {sizes}".split(), *BRIEF))
            report = json.loads((self.folder / "r.json").read_text())
            self.assertEqual(report["collective"], name)
            self.assertEqual(
                [r["size"] for r in report["rows"]], [element * 1000 * 4**i for i in range(3)]
            )
            for row in report["rows"]:
                self.assertTrue(row["in_place"]["checked"])
                self.assertTrue(row["out_of_place"]["baseline"]["checked"])

    def test_rmsnorm_checks_both_sides_on_simulated_gpus(self) -> None:
        simulator = BUILD / "tests/gpusim"
        if not (simulator / "libcuda.so.1").exists():
            self.skipTest("the GPU simulator is not built")
        settings = {"LD_LIBRARY_PATH": str(simulator), "SW_GPU_STAGING": "256K", "SW_MAX_SMS": "2"}
        for flags in ("--gpu 1 -t 3 -d half", "-g 4 -G 1 -R 2 --sharded 1"):
            sizes = "--hidden 256 -e 10K -f 9 -w 0 --json r.json"
            self.succeeds([PERF, "rmsnorm", *f"{flags} {sizes}".split(), *BRIEF], **settings)
            rows = json.loads((self.folder / "r.json").read_text())["rows"]
            self.assertEqual(len(rows), 2)
            for row in rows:
                self.assertTrue(row["in_place"]["checked"])
                self.assertTrue(row["out_of_place"]["baseline"]["checked"])

    def test_overlap_checks_every_pattern(self) -> None:
        command: list[Word] = [PERF, "overlap", "-e", "1M", "--hidden", "512", "--rounds", "1"]
        table = self.succeeds(launched(3, *command), SW_TRANSPORTS="tcp")
        self.assertEqual(len(re.findall(r"% +0$", table, re.MULTILINE)), 4, table)

    def test_bad_flags_are_named(self) -> None:
        for flags, message in [
            ("rmsnorm -d int8", "takes -d float, bfloat16 or half"),
            ("rmsnorm -e 100", "less than one row"),
            ("rmsnorm --hidden 0", "--hidden is"),
            ("overlap -d half", "does not take --datatype"),
            ("all_reduce --sharded 1", "for rmsnorm"),
        ]:
            self.fails([PERF, *flags.split()], 2, message)

    def test_bench_joins_the_shapes_of_a_case(self) -> None:
        bench: list[Word] = [SOURCE / "scripts/bench", "--program", PERF, "-o", ".", "rmsnorm_mpi"]
        table = self.succeeds([*bench, "--", "-e", "32K", *BRIEF])
        self.assertRegex(table, r"rmsnorm_mpi +\| in place +\| Open MPI.*\| [0-9.]+ at ")
        self.assertEqual(len(list(self.folder.glob("rmsnorm_mpi*.json"))), 2)

    def test_bench_nodes_reports_each_overlap(self) -> None:
        (self.folder / "overlap.txt").write_text(
            "# pattern size\n  two batches  4096  10.000  10.000  11.000  90.0%  0\n"
            "  GEMM + all-reduce  4096  10.000  10.000  21.000  -10.0%  0\n"
        )
        table = self.succeeds([SOURCE / "scripts/bench-nodes", "--overlap", "--summary", "-o", "."])
        self.assertRegex(table, r"two batches .* 90% ")
        self.assertRegex(table, r"GEMM \+ all-reduce .* -10% ")

    @unittest.skipUnless(EXAMPLE.exists(), "OpenBLAS is missing")
    def test_the_example_matches_the_layer_on_one_rank(self) -> None:
        for transports in ("shm", "tcp"):
            settings = {"SW_TRANSPORTS": transports, "OPENBLAS_NUM_THREADS": "1"}
            output = self.succeeds(launched(3, EXAMPLE), **settings)
            self.assertEqual(output.count("is right"), 9)


if __name__ == "__main__":
    main()
