"""sw-perf moe, its cases in the scripts, and the example. No test depends on being fast."""

import json
import re

from support import BUILD, SOURCE, Case, Word, launched, main

PERF = BUILD / "bin/sw-perf"
SMALL = "moe -n 1 -w 0 --rounds 1 --hidden 1024 --experts 10 --top_k 4"


def perf(ranks: int, arguments: str, program: Word = PERF) -> list[Word]:
    return launched(ranks, program, *f"{SMALL} {arguments}".split())


def rows_of(output: str) -> list[list[str]]:
    return [line.split() for line in output.splitlines() if not line.startswith("#")]


class Moe(Case):
    def test_every_mode_and_routing_agrees_with_mpi(self) -> None:
        rows = rows_of(self.succeeds(perf(3, "--tokens 1,70 --mode all --vs mpi --memory mixed")))
        self.assertEqual(
            [[*row[:4], row[-1]] for row in rows],
            [
                [tokens, "1024", mode, routing, "0"]
                for tokens in ("1", "70")
                for mode in ("throughput", "low_latency")
                for routing in ("uniform", "skewed")
            ],
        )

    def test_the_json_has_the_tables_figures(self) -> None:
        command = perf(2, "--tokens 3,40 --routing uniform --vs mpi --json moe.json")
        table = rows_of(self.succeeds(command, SW_TRANSPORTS="tcp"))
        report = json.loads((self.folder / "moe.json").read_text())
        keys = ["format", "version", "ranks", "nodes", "hidden", "top_k", "experts", "fp8", "vs"]
        self.assertEqual(
            [report[key] for key in keys], ["sw-perf-moe", 1, 2, 2, 1024, 4, 10, False, "mpi"]
        )
        self.assertEqual([row["tokens"] for row in report["rows"]], [3, 40])
        keys = ["dispatch_us", "combine_us", "time_us", "baseline_us", "ratio", "network_bytes"]
        for line, row in zip(table, report["rows"], strict=True):
            self.assertEqual(line[2:4], [row["mode"], row["routing"]])
            for cell, key in zip(line[4:11], [*keys, "copies"], strict=True):
                self.assertAlmostEqual(float(cell), row[key], delta=0.06 + abs(row[key]) / 1e4)

    def test_a_mode_takes_its_usual_spellings(self) -> None:
        for mode in ("low_latency", "Low-Latency"):
            [row] = rows_of(self.succeeds(perf(1, f"--tokens 2 --routing skewed --mode {mode}")))
            self.assertEqual(row[2:4], ["low_latency", "skewed"])

    def test_fp8_crosses_the_network_once(self) -> None:
        command = perf(2, "--tokens 64 --fp8 1 --routing uniform")
        [row] = rows_of(self.succeeds(command, SW_TRANSPORTS="tcp"))
        self.assertEqual(row[-1], "0")
        self.assertTrue(1 <= float(row[-2]) < 1.05, row)

    def test_simulated_gpus_give_right_sums_and_no_times(self) -> None:
        simulator = BUILD / "tests/gpusim"
        if not (simulator / "libcuda.so.1").exists():
            self.skipTest("the GPU simulator is not built")
        settings = {"LD_LIBRARY_PATH": str(simulator), "SW_GPU_STAGING": "1M", "SW_MAX_SMS": "2"}
        common = "--gpu 1 --tokens 16 --routing skewed"
        rows = rows_of(self.succeeds(perf(3, f"{common} --mode all --memory mixed"), **settings))
        self.assertEqual([[*row[4:7], row[-1]] for row in rows], [["N/A"] * 3 + ["0"]] * 2)
        command = perf(1, f"{common} --fp8 1 -t 2")
        [row] = rows_of(self.succeeds(command, SW_TRANSPORTS="tcp", **settings))
        self.assertEqual(row[-1], "0")
        self.assertTrue(1 <= float(row[-2]) < 1.2, row)

    def test_a_wrong_sum_fails_the_run(self) -> None:
        command = perf(2, "--tokens 5 --routing uniform -J a.json", BUILD / "tests/bin/faulty_perf")
        output = self.fails(command, 1, "the library gave wrong results", FAULT="moe")
        self.assertFalse((self.folder / "a.json").exists())
        self.assertEqual(rows_of(output)[0][-1], "1")

    def test_bad_arguments_are_named(self) -> None:
        for arguments, message in [
            ("moe --tokens 4,x", '--tokens is "4,x"'),
            ("moe --top_k 9 --experts 8", "--top_k is 9, but there are 8 experts"),
            ("moe --fp8 1 --vs mpi", "the baseline sends no FP8"),
            ("moe -b 8", "moe does not take --minbytes"),
            ("all_reduce --tokens 4", "all_reduce does not take --tokens"),
        ]:
            self.fails([PERF, *arguments.split()], 2, message)

    def test_bench_reports_each_row(self) -> None:
        summary: list[Word] = [SOURCE / "scripts/bench", "--summary", "-o", "."]
        row = "128 7168 throughput {} 1 1 2000 9000 {} 0 N/A 0\n"
        table = self.folder / "moe.txt"
        table.write_text("# moe\n" + row.format("uniform", 4.5) + row.format("skewed", 2.9))
        output = self.succeeds(summary)
        self.assertRegex(output, r"uniform +\| 2.00 +\| 9.00 +\| 4.50 ")
        self.assertRegex(output, r"skewed .*2.90 ")
        table.write_text("something else\n")
        self.fails(summary, 1, "is not a table of sw-perf moe")

    def test_bench_nodes_cannot_overfill_the_link(self) -> None:
        self.require_shaped_links()
        brief = ["--program", str(PERF), "-o", ".", "--moe", "64", "--mbit", "200", "--rounds", "1"]
        output = self.succeeds([SOURCE / "scripts/bench-nodes", *brief])
        [(percent, copies)] = re.findall(r"([\d.]+)% +\| ([\d.]+)", output)
        self.assertLess(float(percent), 105)  # tbf's burst is 7% of a phase, and headers take 4%
        self.assertTrue(1 <= float(copies) < 1.01, copies)

    def test_the_example_weighs_its_experts_and_is_traced(self) -> None:
        trace = self.folder / "trace.json"
        output = self.succeeds(launched(2, BUILD / "bin/moe"), SW_TRACE_FILE=str(trace))
        self.assertIn("rank 0 ran 8 rows, and its tokens are now 2.5 10 200\n", output)
        self.assertIn("rank 1 ran 2 rows, and its tokens are now 2.5 20 200\n", output)
        events = json.loads(trace.read_text())
        self.assertEqual([event.get("name") for event in events].count("sw_moe_combine"), 2)


if __name__ == "__main__":
    main()
