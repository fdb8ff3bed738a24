"""`switchyard run` without PyTorch: what a command gets, and each rank's line of served calls."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import unittest

from support import BUILD, ENVIRONMENT, SIMULATOR, Case, Word, launched, main

RUN: list[Word] = [sys.executable, "-B", "-m", "switchyard", "run"]
RANK = BUILD / "tests/bin/served_rank"
NCCL = BUILD / "python/switchyard/lib/switchyard/libnccl.so.2"
NOBODY = "served 0 calls; no process of the command on this host has used Switchyard"
# What served_rank.c does.
CALLS = "served 1240 calls; host: all_reduce 1234, all_gather 1, barrier 1, send 1, recv 1, put 2"
BOTH = [f"rank 0 {CALLS}", f"rank 1 {CALLS}"]
needs_mpi = unittest.skipUnless(shutil.which("mpirun"), "there is no mpirun")

ENVIRONMENT["PYTHONPATH"] = str(BUILD / "python")


def served(errors: str) -> list[str]:
    """All lines, which must be those of served calls."""
    return sorted(re.sub(r"^switchyard \S+:\d+: ", "", line) for line in errors.splitlines())


class Run(Case):
    def python(self, code: str, *flags: str, **settings: str) -> str:
        return self.succeeds([*RUN, *flags, "--", sys.executable, "-B", "-c", code], **settings)

    def test_the_command_takes_over_the_process(self) -> None:
        script = "echo $$ $1; read line; exit $line"
        with subprocess.Popen(
            [*RUN, "sh", "-c", script, "--", "--no-gloo"],
            env=ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            output, errors = process.communicate("42\n", timeout=60)
        self.assertEqual((output, process.returncode), (f"{process.pid} --no-gloo\n", 42))
        self.assertEqual(served(errors), [NOBODY])

    def test_it_inherits_no_signal_state_child_or_descriptor_of_ours(self) -> None:
        signals: list[Word] = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
        descriptors: list[Word] = ["ls", "/proc/self/fd"]
        for command in (signals, descriptors):
            self.assertEqual(self.succeeds([*RUN, "--", *command]), self.succeeds(command))
        self.assertEqual(self.python("import os\ntry: os.wait()\nexcept OSError: print(0)"), "0\n")

    def test_a_bad_command_line_is_named(self) -> None:
        self.fails([*RUN, "--"], 2, "run needs a command")
        self.fails([*RUN, "--no-such", "--", "true"], 2, "--no-such")
        self.fails([*RUN, "--", "no-such-program"], 127, "cannot run no-such-program")
        self.fails([*RUN, "--", self.folder], 126, "Permission denied")
        self.fails([*RUN, "true"], 125, "--no-gloo", TORCH_DEVICE_BACKEND_AUTOLOAD="0")

    def test_each_flag_leaves_out_its_part(self) -> None:
        code = """
import importlib.util, json, os
print(json.dumps({
    "nccl": "libnccl" in open("/proc/self/maps").read(),
    "gloo": os.environ["SW_REPLACE_GLOO"] == "1",
    "deep-ep": bool(importlib.util.find_spec("deep_ep")),
    "plugins": os.environ["SW_PLUGINS"] == "1",
    "report": os.environ["SW_REPORT_CALLS"] == "1",
}))"""
        everything = json.loads(self.python(code))
        self.assertTrue(all(everything.values()), everything)
        for part in everything:
            left = json.loads(self.python(code, f"--no-{part}"))
            self.assertEqual(left, everything | {part: False})
        self.assertEqual(self.execute([*RUN, "--no-report", BUILD / "bin/sw-info"]).stderr, "")

    def test_the_users_own_start_up_stays(self) -> None:
        (self.folder / "sitecustomize.py").write_text("OWNER = 'user'")
        code = """
import os, sys
print(sys.modules["sitecustomize"].OWNER, {"torch", "switchyard"} & set(sys.modules))
print(os.environ["LD_PRELOAD"])"""
        other = shutil.copy(NCCL, self.folder)
        output = self.python(
            code,
            PYTHONPATH=f"{self.folder}:{BUILD / 'python'}",
            LD_PRELOAD=f"libm.so.6 {other}",
            LD_LIBRARY_PATH=str(BUILD / "lib"),
        )
        self.assertEqual(output, f"user set()\nlibm.so.6:{NCCL}\n")

    def test_a_program_that_opens_nccl_by_name_gets_ours(self) -> None:
        code = """
import ctypes
nccl, comm, x = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p(), (ctypes.c_float * 1)()
assert not nccl.ncclCommInitAll(ctypes.byref(comm), 1, None)
assert not nccl.ncclAllReduce(x, x, ctypes.c_size_t(1), 7, 0, comm, None)
"""
        (self.folder / "a b").symlink_to(BUILD / "python")
        for path in (BUILD / "python", self.folder / "a b"):
            command = [*RUN, sys.executable, "-c", code]
            done = self.execute(command, PYTHONPATH=str(path), CUDA_VISIBLE_DEVICES="-1")
            self.assertEqual(served(done.stderr), ["rank 0 served 1 calls; host: all_reduce 1"])

    def test_a_rank_has_one_line_however_it_ends(self) -> None:
        ends = {"return": 0, "_exit": 3, "term": -signal.SIGTERM, "kill": -signal.SIGKILL}
        for end, status in ends.items():
            with self.subTest(end):
                command = [*RUN, "--", RANK, end]
                done = self.execute(
                    ["setsid", *command], RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1"
                )
                self.assertEqual((done.returncode, served(done.stderr)), (status, BOTH[:1]))

    def test_a_rank_can_read_its_own_standard_error_to_the_end(self) -> None:
        command: list[Word] = [*RUN, RANK, "capture", "_exit"]
        done = self.execute(command, RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
        self.assertEqual((done.returncode, served(done.stderr)), (3, BOTH[:1]))

    def test_a_forked_child_counts_only_its_own_calls(self) -> None:
        done = self.execute([*RUN, RANK, "fork"], RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
        self.assertEqual(served(done.stderr), ["rank 0 served 1 calls; host: barrier 1", BOTH[0]])

    def test_a_reader_that_has_gone_does_not_change_the_exit_status(self) -> None:
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        env = ENVIRONMENT | {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
        subprocess.run([*RUN, RANK, "return"], env=env, stderr=writer, timeout=60, check=True)

    @needs_mpi
    def test_on_either_side_of_mpirun(self) -> None:
        for command in ([*RUN, *launched(2, RANK, "return")], launched(2, *RUN, RANK, "return")):
            self.assertEqual(served(self.execute(command).stderr), BOTH)
        self.assertEqual(self.execute(launched(2, RANK, "return")).stderr, "")
        self.assertEqual(served(self.execute(launched(2, *RUN, "true")).stderr), [NOBODY] * 2)

    @needs_mpi
    def test_mpirun_passes_it_on_to_other_hosts(self) -> None:
        """The other hosts are addresses of loopback, and like ssh their shell passes nothing."""
        shell = self.folder / "shell"
        variables = (
            f'PATH="$PATH" PYTHONPATH="{BUILD}/python" TMPDIR="$(mktemp -d -p {self.folder})"'
        )
        shell.write_text(f'#!/bin/sh\nshift\nexec env -i {variables} sh -c "$*"\n')
        shell.chmod(0o755)
        hosts = ["-H", "127.0.0.2,127.0.0.3", "--mca", "plm_rsh_agent", str(shell)]
        script = "echo $OWN $SW_REPLACE_GLOO $SW_PLUGINS $SW_REPORT_CALLS $LD_PRELOAD"
        for own in (["-x", "OWN=1"], ["--mca", "mca_base_env_list", "OWN=1"]):
            command = [*RUN, "--no-plugins", *launched(2, *hosts, *own, "sh", "-c", script)]
            self.assertEqual(self.succeeds(command), f"1 1 0 1 {NCCL}\n" * 2)

    def test_with_the_variables_of_srun(self) -> None:
        script = 'for i in 0 1; do SLURM_PROCID=$i "$@" & done; wait'
        srun: list[Word] = ["sh", "-c", script, "srun"]
        step = {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_STEP_NUM_TASKS": "2"}
        step |= {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0"}
        for command in ([*RUN, *srun, RANK, "_exit"], [*srun, *RUN, RANK, "_exit"]):
            self.assertEqual(served(self.execute(command, **step).stderr), BOTH)

    @unittest.skipUnless((BUILD / "tests/bin/perf_without_mpi").exists(), "there is no simulator")
    def test_calls_on_streams_are_listed_apart(self) -> None:
        perf: list[Word] = [
            BUILD / "tests/bin/perf_without_mpi",
            "all_gather",
            "-b",
            "64",
            "-e",
            "64",
        ]
        done = self.execute([*RUN, *perf, "-g", "2"], **SIMULATOR)
        self.assertRegex(done.stderr, r"served \d+ calls.*; GPU:.* all_gather \d+")


if __name__ == "__main__":
    main()
