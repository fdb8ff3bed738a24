"""scripts/bench and scripts/launch, and the arguments of the other scripts."""

import json
import os
import re
import shutil
import unittest

from reports import write_report
from support import BUILD, SOURCE, Case, Word, launched, main

SCRIPTS = SOURCE / "scripts"
PERF = BUILD / "bin/sw-perf"
SUMMARY: list[Word] = [SCRIPTS / "bench", "--summary", "-o", "."]


class Scripts(Case):
    def test_bench_gives_the_mean_and_the_worst_size(self) -> None:
        """The ratios 9 and 1 have the geometric mean 3."""
        write_report(self.folder / "all_reduce.json", {8: (1, 9), 2048: (5, 5)})
        self.assertRegex(self.succeeds(SUMMARY), r"\| 3\.00 +\| 1\.00 at 2 KiB")

    def test_bench_takes_the_best_peer_at_each_size(self) -> None:
        """By ratio: at 2 KiB the first has the shorter time, but ours was shorter there too."""
        write_report(self.folder / "mpich.json", {8: (1, 2), 2048: (1, 9), 4096: (1, 1)})
        write_report(self.folder / "ucc.json", {8: (1, 3), 2048: (2, 16)})
        self.assertRegex(
            self.succeeds(SUMMARY), r"best peer .* to 2 KiB +\| 4\.00 +\| 2\.00 at 8 B"
        )

    def test_bench_reports_a_put_case(self) -> None:
        (self.folder / "put_ucx.json").write_text('{"ours": 4, "theirs": 5, "ratio": 0.8}')
        self.assertRegex(self.succeeds(SUMMARY), r"4\.00 +\| 5\.00 +\| 0\.80 ")
        (self.folder / "put_ucx.json").write_text("[]")
        self.fails(SUMMARY, 1, "put_ucx.json was not written by this script")

    @unittest.skipUnless(
        PERF.exists() and shutil.which("ucx_perftest") and shutil.which("fi_pingpong"),
        "MPI, ucx_perftest or fi_pingpong is missing",
    )
    def test_bench_runs_the_libraries_own_benchmarks(self) -> None:
        bench: list[Word] = [SCRIPTS / "bench", "--program", PERF, "-o", ".", "--pairs", "1"]
        # The baselines listen on every interface, so they get a network with nothing but loopback.
        alone = [
            "unshare",
            "-rn",
            "sh",
            "-c",
            'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
        ]
        if not shutil.which("unshare") or self.execute([*alone, "sh", "true"]).returncode:
            self.skipTest("network namespaces are not allowed here")
        output = self.succeeds([*alone, "sh", *bench, "put_ucx_am", "put_ofi"])
        for name, baseline in [("put_ucx_am", "ucx_perftest"), ("put_ofi", "fi_pingpong")]:
            self.assertRegex(output, rf"\| {name} +\| {baseline} ")
            result = json.loads((self.folder / f"{name}.json").read_text())
            self.assertAlmostEqual(result["ratio"], result["ours"] / result["theirs"])

    def test_a_file_that_is_no_report_is_named(self) -> None:
        for text, message in [
            ("# size count", "tcp.json is not JSON"),
            ("[]", "tcp.json was not written by sw-perf"),
            ('{"format": "sw-perf", "version": 1}', "tcp.json lacks the key"),
        ]:
            (self.folder / "tcp.json").write_text(text)
            self.fails(SUMMARY, 1, message)
        self.fails([*SUMMARY, "bf16"], 1, "cannot read bf16.json")

    @unittest.skipUnless(PERF.exists(), "MPI is missing")
    def test_bench_puts_both_sides_on_tcp(self) -> None:
        brief = ["--", "-e", "16", "-n", "1", "--rounds", "1"]
        output = self.succeeds([SCRIPTS / "bench", "--program", PERF, "-o", ".", "TCP", *brief])
        self.assertRegex(output, r"\| tcp +\| in place +\| Open MPI .* 8 B to 16 B")
        settings = json.loads((self.folder / "tcp.json").read_text())["settings"]
        self.assertEqual([settings["SW_TRANSPORTS"], settings["OMPI_MCA_btl"]], ["tcp", "self,tcp"])

    @unittest.skipUnless(PERF.exists(), "MPI is missing")
    def test_on_one_cpu_ranks_stay_there_and_mpi_yields(self) -> None:
        cpu = str(max(os.sched_getaffinity(0)))
        job = launched(2, PERF, "all_reduce", "-e", "8", "-n", "1", "--rounds", "1")
        output = self.succeeds(["taskset", "-c", cpu, *job])
        self.assertEqual(output.count(f" cpus {cpu}\n"), 2)
        self.assertIn("OMPI_MCA_mpi_yield_when_idle=1", output)

    @unittest.skipUnless(PERF.exists(), "MPI is missing")
    def test_bench_nodes_sends_everything_over_the_shaped_link(self) -> None:
        """Beyond tbf's burst, 1 MiB cannot cross a link of 100 Mbit/s in less than 73 ms."""
        self.require_shaped_links()
        brief = ["--mbit", "100", "--size", "1M", "--rounds", "1"]
        output = self.succeeds([SCRIPTS / "bench-nodes", "--program", PERF, "-o", ".", *brief])
        times = re.findall(r"\| (?:in|out of) place +\| ([0-9.]+)", output)
        self.assertEqual(len(times), 16)
        fp8_times = [times.pop(15), times.pop(12)]
        self.assertGreater(min(map(float, times)), 73)
        self.assertGreater(min(map(float, fp8_times)), 32)
        self.assertRegex(output, r"SW_WIRE=fp8 .*\| [0-9.]+ +\| [0-9.]+ ")
        self.assertRegex(output, r"hierarchical .*% +\| [0-9.]+ ")

    def test_bad_arguments_are_refused_before_any_set_up(self) -> None:
        for command, message in [
            ("run --ranks", '--ranks is ""'),
            ("run --ranks=two", '--ranks is "two"'),
            ("test quick", 'unexpected "quick"'),
            ("check lint", 'no stage "lint"'),
            ("launch 0 true", "expected 1 to 9999 ranks"),
            ("bench gather", 'no case "gather"'),
            ("bench-nodes --mbit 0", "--mbit is 0"),
        ]:
            name, *arguments = command.split()
            self.fails([SCRIPTS / name, *arguments], 2, message)


if __name__ == "__main__":
    main()
