"""sw-info: what it says of the machine, the settings and a call's plan."""

import json
import re
from pathlib import Path
from typing import Any

from support import BUILD, SOURCE, Case, main

INFO = BUILD / "bin/sw-info"


class Info(Case):
    def plan(self, arguments: str, **settings: str) -> str:
        return self.succeeds([INFO, "plan", *arguments.split()], **settings)

    def json(self, arguments: str, **settings: str) -> Any:
        found = json.loads(self.succeeds([INFO, *arguments.split()], **settings))
        self.assertEqual((found["format"], found["version"]), ("sw-info", 1))
        return found

    def algorithms(self) -> list[str]:
        listed = re.search(r"SW_ALGO.*?Values: ([^\n]*)", self.succeeds([INFO, "settings"]), re.S)
        assert listed
        return re.split(", | or ", listed[1])[1:]

    def chosen_on_gpus(self, arguments: str, **settings: str) -> str:
        output = self.plan(f"{arguments} --gpu", **{"SW_TRANSPORTS": "auto", **settings})
        [name] = re.findall(r"^  (\S.*?) +\d+\.\d\d +\S+  chosen$", output, re.MULTILINE)
        self.assertEqual("no plan to show" in output, name.endswith(("kernel", "cpu")))
        return str(name)

    def test_settings_show_their_values_but_not_the_secret(self) -> None:
        output = self.succeeds(
            [INFO], SW_TRANSPORTS="TCP", SW_SIMD="portable", NCCL_HOSTID="n7", SW_SECRET="hush"
        )
        self.assertRegex(output, r"^Switchyard \d+\.\d+\.\d+\n")
        self.assertRegex(output, r"shm +off.*\n +tcp +on")
        self.assertRegex(output, r"SIMD level +portable")
        self.assertRegex(output, r"SW_HOST_ID +n7\n")
        self.assertNotIn("hush", output)
        self.assertIn("Alias: NCCL_SOCKET_IFNAME", self.succeeds([INFO, "settings"]))

    def test_json_has_the_facts_of_the_text(self) -> None:
        settings = {"SW_TRANSPORTS": "tcp", "NCCL_HOSTID": 'a"\\b', "SW_SECRET": "hush"}
        found, text = self.json("--json", **settings), self.succeeds([INFO], **settings)
        self.assertIn(f"Switchyard {found['switchyard']}\n", text)
        self.assertEqual([name for name, t in found["transports"].items() if t["on"]], ["tcp"])
        self.assertEqual(found["gpu_kernels"], list(map(int, re.findall(r"sm_(\d+)", text))))
        self.assertIn(" ".join(found["cpu"]["features"]) + "\n", text)
        host = found["settings"]["SW_HOST_ID"]
        self.assertEqual((host["value"], host["source"]), ('a"\\b', "NCCL_HOSTID"))
        self.assertNotIn("hush", str(found))
        self.assertEqual(self.json("settings --json", **settings)["settings"], found["settings"])
        for flags in ("", "--gpu"):
            plan = self.json(f"plan all_reduce --json --ranks 4 {flags}", SW_ALGO="ring")
            self.assertEqual([c["algorithm"] for c in plan["candidates"] if c["chosen"]], ["ring"])
        self.assertEqual(self.fails([INFO, "job", "--json"], 2, "job has no --json"), "")

    def test_values_show_where_they_come_from(self) -> None:
        (self.folder / ".nccl.conf").write_text("# ours\nNCCL_IB_DISABLE=1\nNCCL_PROTO=LL\n")
        file = str(self.folder / ".nccl.conf")
        done = self.execute([INFO], SW_CONF_FILE=file, NCCL_HOSTID="n7")
        self.assertRegex(done.stdout, r"verbs +(off|not built)")
        self.assertIn(f"SW_TRANSPORTS: NCCL_IB_DISABLE in {file}:2\n", done.stdout)
        self.assertIn("SW_HOST_ID: NCCL_HOSTID\n", done.stdout)
        self.assertIn(f"have no effect: NCCL_PROTO in {file}:3\n", done.stderr)
        self.assertIn("From: NCCL_HOSTID\n", self.succeeds([INFO, "settings"], NCCL_HOSTID="n7"))

    def test_cpu_features_are_the_kernels(self) -> None:
        known = Path("/proc/cpuinfo").read_text().split()
        shown = self.succeeds([INFO]).split()
        for feature in ("avx2", "avx512f"):
            self.assertEqual(feature in shown, feature in known, feature)

    def test_the_chosen_plan_has_the_least_predicted_time(self) -> None:
        output = self.plan("all_reduce --ranks 8 --nodes 2 --size 1M --rank 3")
        self.assertIn("predicted (us)", output)
        times = re.findall(r"^  (\w+).* (\d+\.\d\d) +\w+( +chosen)?$", output, re.MULTILINE)
        names = {name for name, _, _ in times}
        self.assertLessEqual({"oneshot", "ring", "hierarchical"}, names)
        self.assertLessEqual(names, set(self.algorithms()))
        [(name, time)] = [(name, float(time)) for name, time, chosen in times if chosen]
        self.assertEqual(time, min(float(time) for _, time, _ in times))
        self.assertIn(f"{name} all_reduce, rank 3 of 8", output)

    def test_gpus_take_a_hand_written_kernel_where_one_applies(self) -> None:
        # Packets win while they fit the small slots: 21 stripes of 4 KiB, or 32 of 8 KiB.
        for arguments, settings, expected in [
            ("--ranks 8 --size 84K", {}, "oneshot kernel"),
            ("--ranks 8 --size 86020", {}, "multimem kernel"),
            ("--ranks 2 --size 256K", {}, "oneshot kernel"),
            ("--ranks 2 --size 257K", {}, "twoshot kernel"),
            ("--ranks 8 --op avg", {}, "twoshot kernel"),
            ("--ranks 8", {"SW_REPRODUCIBLE": "1"}, "twoshot kernel"),
            ("--ranks 8", {"SW_MULTICAST": "0"}, "twoshot kernel"),
            ("--ranks 8 --size 8", {"SW_ALGO": "twoshot"}, "twoshot kernel"),
            ("--ranks 8 --size 8", {"SW_ALGO": "multimem"}, "multimem kernel"),
            ("--ranks 8 --size 256K", {"SW_ALGO": "oneshot"}, "oneshot kernel"),
            ("--ranks 8", {"SW_ALGO": "oneshot"}, "oneshot"),
            ("--ranks 8", {"SW_ALGO": "ring"}, "ring"),
            ("--ranks 8 --type int32 --op max", {}, "twoshot kernel"),
            ("--ranks 72", {}, "multimem kernel"),
            ("--ranks 72 --rmsnorm 8192 --size 8M", {}, "multimem rmsnorm kernel"),
            ("--ranks 8 --size 16K --rmsnorm 4096", {}, "oneshot rmsnorm kernel"),
            ("--ranks 8 --rmsnorm 4096", {}, "multimem rmsnorm kernel"),
            ("--ranks 8 --rmsnorm 8192", {}, "multimem rmsnorm kernel"),
            ("--ranks 2 --rmsnorm 4096", {}, "twoshot rmsnorm kernel"),
            ("--ranks 4 --nodes 2", {"SW_CPU_REDUCE": "1", "SW_ALGO": "ring"}, "hierarchical cpu"),
        ]:
            with self.subTest(arguments, **settings):
                chosen = self.chosen_on_gpus(f"all_reduce {arguments}", **settings)
                self.assertEqual(chosen, expected)
        for arguments in ("--ranks 73", "--op max --size 32K", "--domains 2", "--nodes 2"):
            self.assertNotIn("kernel", self.chosen_on_gpus(f"all_reduce {arguments}"))

    def test_the_switch_moves_blocks_only_where_sms_are_few(self) -> None:
        few = {"SW_MAX_SMS": "4"}
        for collective in ("all_gather", "reduce_scatter"):
            for size, settings, expected in [
                ("32K", {}, "oneshot"),
                ("64M", {}, "direct"),
                ("64M", few, "multimem"),
                ("64M", few | {"SW_REPRODUCIBLE": "1"}, "direct"),
            ]:
                with self.subTest(collective, size=size, **settings):
                    chosen = self.chosen_on_gpus(
                        f"{collective} --ranks 8 --size {size}", **settings
                    )
                    self.assertEqual(chosen, f"{expected} kernel")

    def test_every_name_can_be_forced(self) -> None:
        calls = [
            f"{collective} --ranks 4 --size 4K"
            for collective in ("all_reduce", "reduce_scatter", "all_gather", "bcast", "all_to_all")
        ] + ["all_reduce --ranks 4 --nodes 2", "reduce", "gather", "scatter", "barrier"]
        for name in self.algorithms():
            chosen = (self.chosen_on_gpus(call, SW_ALGO=name).split()[0] for call in calls)
            self.assertIn(name, chosen)

    def test_a_forced_ring_talks_to_its_neighbours(self) -> None:
        output = self.plan("AllGather --ranks=5 --rank=4 --size=64KiB", SW_ALGO="ring")
        self.assertEqual(set(re.findall(r"put .* to rank (\d+)", output)), {"0"})
        self.assertEqual(set(re.findall(r"wait .* from rank (\d+)", output)), {"3"})

    def test_the_machine_follows_flags_and_settings(self) -> None:
        output = self.plan("bcast --ranks 6 --cores 2 --root 5", SW_TRANSPORTS="tcp")
        self.assertIn("ranks 6, nodes 6, ranks for each core 3", output)
        self.assertIn("rank 0 of 6, root 5", output)

    def test_4096_ranks_are_predicted_however_they_are_placed(self) -> None:
        for shape in ("--nodes 512", "--nodes 512 --domains 2", "--domains 2"):
            output = self.plan(f"all_reduce --ranks 4096 --size 1G {shape}")
            self.assertIn("predicted by the cost model, not measured", output)
            self.assertEqual("hierarchical domains" in output, "domains" in shape)

    def test_the_topology_shows_each_gpus_nics(self) -> None:
        if "SW_HAVE_HWLOC" not in (BUILD / "compile_commands.json").read_text():
            self.skipTest("this build has no hwloc")
        machine = str(SOURCE / "tests/unit/topology/8_gpus_32_nics.xml")
        output = self.succeeds([INFO, "topology"], SW_TOPO_FILE=machine)
        self.assertIn("sockets 2, GPUs 8, RDMA NICs 32", output)
        self.assertRegex(output, r"7 0000:87:00.0 +1 +1  rdmap0s0  rdmap1s0  rdmap2s0  rdmap3s0\n")
        self.assertRegex(output, r"rdmap0s0 +\w+ +(far +){4}(numa +){3}switch")
        last = self.json("--json topology", SW_TOPO_FILE=machine)["ranks"][-1]
        chosen = [name for name, nic in last["nics"].items() if nic["chosen"]]
        self.assertEqual((last["socket"], chosen), (1, [f"rdmap{i}s0" for i in range(4)]))
        self.assertEqual(last["nics"]["rdmap0s0"]["distance"], "switch")
        self.assertRegex(self.succeeds([INFO, "topology"]), "^This machine: sockets [1-9]")
        self.fails([INFO, "topology"], 2, "not hwloc's XML", SW_TOPO_FILE=__file__)

    def test_bad_input_is_named(self) -> None:
        for arguments, message in [
            ("plans", 'unknown command "plans"'),
            ("settings all", 'unexpected argument "all"'),
            ("plan", "expected all_reduce"),
            ("plan reduce gather", 'unexpected argument "gather"'),
            ("plan reduce --size", "--size needs a value"),
            ("plan reduce --size big", '--size is "big"'),
            ("plan reduce --ranks 0", '--ranks is "0"'),
            ("plan reduce --ranks 65537", "from 1 to 65536"),
            ("plan reduce --rank 2", "rank 2 is not one of 2 ranks"),
            ("plan reduce --root 2", "root 2 is not one of 2 ranks"),
            ("plan reduce --nodes 3", "--nodes is 3, more than the 2 ranks"),
            ("plan reduce --domains 3", "--domains is 3, more than the 2 ranks of a node"),
            ("plan reduce --op mean", '--op is "mean"'),
            ("plan all_reduce --rmsnorm 3", "whole rows of 12 bytes"),
            ("plan reduce --gpus 8", "unknown flag --gpus"),
        ]:
            with self.subTest(arguments):
                self.assertEqual(self.fails([INFO, *arguments.split()], 2, message), "")
        self.fails([INFO], 2, "SW_TIMEOUT", SW_TIMEOUT="soon")
        self.fails([INFO, "plan", "reduce", "--nodes=2"], 2, "joins 2 nodes", SW_TRANSPORTS="shm")


if __name__ == "__main__":
    main()
