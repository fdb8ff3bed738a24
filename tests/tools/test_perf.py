"""sw-perf: its table, its JSON, its checks and its refusals. No test depends on being fast."""

import json
import math
from typing import Any

from support import BUILD, Case, Word, launched, main

PERF = BUILD / "bin/sw-perf"
FAULTY = BUILD / "tests/bin/faulty_perf"
BRIEF = ["-n", "1", "-w", "0", "--rounds", "1"]


def rows_of(output: str) -> list[list[str]]:
    return [line.split() for line in output.splitlines() if not line.startswith("#")]


def perf(ranks: int, arguments: str, program: Word = PERF) -> list[Word]:
    return launched(ranks, program, *BRIEF, *arguments.split())


class Table(Case):
    def test_columns_are_those_of_nccl_tests(self) -> None:
        output = self.succeeds(perf(2, "all_reduce -b 8 -e 2K -f 16"))
        names = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
        self.assertIn(names.split(), [line.split() for line in output.splitlines()])
        self.assertEqual(
            [[*row[:5], row[8], *row[12:]] for row in rows_of(output)],
            [[str(s), str(s // 4), "float", "sum", "-1", "0", "0"] for s in (8, 128, 2048)],
        )
        self.assertIn("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : ", output)

    def test_one_rank_needs_no_launcher_and_takes_long_flags(self) -> None:
        flags = ["--minbytes=0", "--maxbytes", "1 KiB", "--stepbytes=.5k", "--datatype", "BF16"]
        flags += ["--op=Max", "--ngpus", "1", "--nthreads=1", "--check=0", "--run_cycles=2"]
        rows = rows_of(self.succeeds([PERF, "All-Reduce_perf", *flags, "--rounds=1"]))
        expected = [[str(s), str(s // 2), "bfloat16", "max", "N/A"] for s in (0, 512, 1024)]
        self.assertEqual([[*row[:4], row[8]] for row in rows], expected * 2)


class Results(Case):
    def report(self, ranks: int, arguments: str, program: Word = PERF, **settings: str) -> Any:
        self.succeeds(perf(ranks, f"{arguments} --json out.json", program), **settings)
        return json.loads((self.folder / "out.json").read_text())

    def test_every_collective_agrees_with_mpi_and_has_its_bus_factor(self) -> None:
        # Of 60,004 bytes, each of 3 blocks gets 20,000, and of 24 bytes, 8.
        whole, blocks = [(24, 6), (60004, 15001)], [(24, 2), (60000, 5000)]
        for name, sizes, factor, root in [
            ("all_reduce", whole, 4 / 3, -1),
            ("reduce_scatter", blocks, 2 / 3, -1),
            ("allgather", blocks, 2 / 3, -1),
            ("bcast", whole, 1, 2),
            ("reduce", whole, 1, 2),
            ("all_to_all", blocks, 2 / 3, -1),
            ("gather", blocks, 2 / 3, 2),
            ("scatter", blocks, 2 / 3, 2),
            ("sendrecv", whole, 1, -1),
        ]:
            with self.subTest(name):
                rows = self.report(3, f"{name} -b 24 -e 60004 -i 59980 -r 2 --vs mpi")["rows"]
                self.assertEqual([(r["size"], r["count"]) for r in rows], sizes)
                self.assertEqual(rows[1]["root"], root)
                self.assertEqual(rows[1]["in_place"]["checked"], name != "sendrecv")
                timing = rows[1]["out_of_place"]
                self.assertTrue(timing["checked"] and timing["baseline"]["checked"])
                self.assertClose(timing["algbw"], sizes[1][0] / timing["time_us"] / 1000)
                self.assertClose(timing["busbw"], timing["algbw"] * factor)

    def assertClose(self, actual: float, expected: float) -> None:
        self.assertAlmostEqual(actual / expected, 1, delta=1e-3)

    def test_every_type_and_operator_is_checked_on_a_ring(self) -> None:
        """A ring rounds at every hop, so it shows inputs whose partial results are inexact."""
        rows = self.report(5, "all_reduce -e 2K -d all -o all --vs mpi", SW_ALGO="ring")["rows"]
        self.assertEqual(len({(r["type"], r["op"]) for r in rows}), 12 * 6)
        self.assertTrue(all(r["in_place"]["checked"] for r in rows))
        self.assertEqual(sum("baseline" in r["in_place"] for r in rows), 8 * 4)

    def test_json_describes_the_run_and_sums_up_its_ratios(self) -> None:
        text = 'a "node"\\\t'
        arguments = "all_reduce -b 4K -e 64K -f 4 -d bf16 --vs fp32 -m 2"
        report = self.report(2, arguments, SW_HOST_ID=text, SW_SECRET="hush")
        self.assertEqual(
            [report[key] for key in ("format", "version", "collective", "ranks", "vs", "memory")],
            ["sw-perf", 1, "all_reduce", 2, "float", "malloc"],
        )
        self.assertEqual(report["settings"]["SW_HOST_ID"], text)
        self.assertNotIn("hush", json.dumps(report))
        timings = [row["in_place"] for row in report["rows"]]
        ratios = [t["baseline"]["time_us"] / t["time_us"] for t in timings]
        for timing, ratio in zip(timings, ratios, strict=True):
            self.assertClose(timing["ratio"], ratio)
        summary = report["summary"]["in_place"]
        self.assertClose(summary["geomean_ratio"], math.prod(ratios) ** (1 / 3))
        self.assertClose(summary["min_ratio"], min(ratios))

    def test_the_bare_loops_sum_whole_and_partial_chunks(self) -> None:
        for name in ("bare", "socket"):
            rows = self.report(2, f"all_reduce -b 12 -e 9M -f 30 --vs {name}")["rows"]
            self.assertEqual(rows[-1]["size"], 324_000)
            rows += self.report(2, f"all_reduce -b 8389000 -e 9M -f 2 --vs {name}")["rows"]
            self.assertTrue(all(row["out_of_place"]["baseline"]["checked"] for row in rows))
        self.fails(perf(2, "reduce --vs bare"), 2, "the bare loop is an all_reduce of float sums")

    def test_footprint_counts_the_buffers_that_come_from_the_library(self) -> None:
        """Rank 1 alone has two shared buffers of 16 MiB; staging is less than 16 MiB a rank."""
        report = self.report(2, "all_reduce -e 16M --memory mixed --vs malloc -u 1 -R 1 -M 1")
        self.assertTrue(16 <= report["summary"]["shared_size"] / 2**20 < 32, report["summary"])
        self.assertTrue(report["rows"][0]["in_place"]["baseline"]["checked"])

    def test_time_is_that_of_the_slowest_rank_not_of_the_root(self) -> None:
        row = self.report(2, "broadcast -e 8 -n 2", FAULTY, FAULT="late")["rows"][0]
        self.assertGreaterEqual(row["out_of_place"]["time_us"], 5000)


class Calibrate(Case):
    def test_it_prints_settings_that_the_library_takes(self) -> None:
        for transport, kind, other in [("shm", "SHM", "another"), ("tcp", "NET", "its")]:
            output = self.succeeds(launched(3, PERF, "calibrate"), SW_TRANSPORTS=transport)
            self.assertIn(f"# not measured: rank 0 has no peer on {other} node", output)
            [row] = rows_of(output)
            settings = dict(word.split("=") for word in row[1:])
            self.assertEqual(list(settings), [f"SW_{kind}_LATENCY", f"SW_{kind}_RATE"])
            self.succeeds(perf(2, "all_reduce -b 8 -e 8 -n 1"), **settings)


class Requests(Case):
    def test_every_order_is_timed_and_checked(self) -> None:
        output = self.succeeds(launched(2, PERF, "requests", "-n", "1000", "--rounds", "1"))
        self.assertRegex(output, r"for so many calls +10 +100 +1000 +growth")
        self.assertRegex(output, r"\ntags shuffled, sends first( +\d+\.\d+){5}\n")
        self.assertRegex(output, r"\nthe receiver is in a barrier( +\d+\.\d+){3}\n")


class Put(Case):
    def test_each_size_is_timed_and_checked_on_the_transport_named(self) -> None:
        for transport, memory in [("shm", "malloc"), ("tcp", "library")]:
            command = perf(2, f"put -b 0 -e 2M -i 1M -n 3 --memory {memory}")
            output = self.succeeds(command, SW_TRANSPORTS=transport)
            self.assertIn(f"put, transport {transport}, memory {memory}", output)
            rows = [[float(cell) for cell in row] for row in rows_of(output)]
            self.assertEqual([(row[0], row[5]) for row in rows], [(0, 0), (2**20, 0), (2**21, 0)])
            for size, *cells, _ in rows:
                for time_us, rate in (cells[:2], cells[2:]):
                    self.assertAlmostEqual(rate, size / time_us / 1e3, delta=0.001 + rate / 100)

    def test_missing_bytes_are_counted(self) -> None:
        command = perf(2, "put -e 4K -c 2", FAULTY)
        output = self.fails(command, 1, "the library gave wrong results", FAULT="short")
        self.assertEqual(rows_of(output)[0][5], "6")


class Failures(Case):
    def run_with_fault(self, fault: str, message: str) -> str:
        """Also shows that the failed run leaves an earlier file, and nothing else, behind."""
        earlier = self.folder / "out.json"
        earlier.write_text("earlier")
        command = perf(2, "all_reduce -e 128K --vs mpi --json out.json", FAULTY)
        output = self.fails(command, 1, message, FAULT=fault)
        self.assertEqual(list(self.folder.iterdir()), [earlier])
        self.assertEqual(earlier.read_text(), "earlier")
        return output

    def test_wrong_results_are_counted(self) -> None:
        for fault, wrong in [("bit", 1), ("no_output", 32768), ("misplaced", 16384)]:
            with self.subTest(fault):
                output = self.run_with_fault(fault, "the library gave wrong results")
                self.assertEqual(rows_of(output)[0][8:13:4], [str(wrong)] * 2)
                self.assertIn(f"# Out of bounds values : {2 * wrong} FAILED", output)

    def test_the_baseline_is_checked_too(self) -> None:
        output = self.run_with_fault("mpi", "the baseline gave wrong results")
        self.assertIn("# mpi gave 1 wrong elements in-place", output)

    def test_an_error_of_one_rank_ends_the_run(self) -> None:
        self.run_with_fault("error", "sw-perf: ncclAllReduce: ")

    def test_bad_arguments_are_named(self) -> None:
        for arguments, message in [
            ("", "name a collective"),
            ("all_reduces", 'unknown collective "all_reduces"'),
            ("reduce 8", 'unexpected argument "8"'),
            ("put", "put needs 2 ranks, not 1"),
            ("requests", "requests needs 2 ranks, not 1"),
            ("calibrate", "calibrate needs 2 ranks or more"),
            ("calibrate -b 8", "calibrate does not take --minbytes"),
            ("put --vs mpi", "put does not take --vs"),
            ("put -J out.json", "put does not take --json"),
            ("reduce --fast", "unknown flag --fast"),
            ("reduce -q", "unknown flag -q"),
            ("reduce -b", "-b needs a value"),
            ("reduce -b 8Q", '-b (--minbytes) is "8Q"'),
            ("reduce -e 99999999999999999999", "-e (--maxbytes) is"),
            ("reduce -b 2M -e 1M", "the first size (-b 2M) is above the last (-e 1M)"),
            ("reduce -i 0", '-i (--stepbytes) is "0"'),
            ("reduce -n 0", '-n (--iters) is "0"'),
            ("reduce -w -1", '-w (--warmup_iters) is "-1"'),
            ("reduce -d float128", '-d (--datatype) is "float128"'),
            ("reduce -o xor", '-o (--op) is "xor"'),
            ("reduce -t 2 --vs mpi", "a process for each rank"),
            ("reduce -x 1", "device API"),
            ("reduce --memory gpu", '--memory is "gpu"'),
            ("reduce --vs gloo", '--vs is "gloo"'),
            ("reduce --vs mpi -d bf16", "MPI cannot reduce bfloat16"),
            ("reduce --vs mpi -o avg", "MPI has no operator avg"),
            ("reduce --vs malloc --memory malloc", "needs --memory library or mixed"),
            ("reduce -N 0 -J out.json", "-N 0 never ends"),
            ("reduce --vs mpi -e 8G", "MPI takes at most 2147483647 elements"),
            ("reduce -J missing/out.json", "cannot write missing/out.json (No such file"),
            ("reduce -J .", "cannot write . (Is a directory)"),
        ]:
            with self.subTest(arguments):
                self.assertEqual(self.fails([PERF, *arguments.split()], 2, message), "")

    def test_a_job_says_once_what_is_wrong(self) -> None:
        done = self.execute(perf(2, "reduce -r 2"))
        self.assertEqual(done.returncode, 2)
        self.assertEqual(done.stderr.count("-r (--root) is 2, but the ranks are 0 to 1"), 1)

    def test_more_memory_than_the_machine_has_is_refused(self) -> None:
        self.fails([PERF, "reduce", "-e", "64T"], 1, "lower -e")


if __name__ == "__main__":
    main()
