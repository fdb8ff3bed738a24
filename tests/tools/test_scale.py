"""64 ranks start, all-reduce and stop on two cores. sw-scale checks the sum on every rank."""

import os
import re

from support import BUILD, Case, Word, main

CORES = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
SCALE: list[Word] = ["taskset", "-c", CORES, BUILD / "bin/sw-scale"]


class Scale(Case):
    def means(self, *arguments: int) -> dict[str, float]:
        output = self.succeeds([*SCALE, *map(str, arguments)])
        rows = re.findall(r"^(\S.*?) +(-?\d+\.\d) +-?\d+\.\d$", output, re.MULTILINE)
        self.assertEqual(len(rows), 7, output)
        return {name: float(mean) for name, mean in rows}

    def test_64_ranks_on_one_node(self) -> None:
        means = self.means(64, 64, 100_000)
        self.assertGreater(means["descriptors"], 63)
        self.assertGreater(means["shared memory (KiB)"], 0)
        self.assertLessEqual(means["threads"], 3)

    def test_64_ranks_on_8_nodes_do_not_all_connect(self) -> None:
        self.assertLess(self.means(64, 8)["descriptors"], 63)
        self.assertLessEqual(self.means(64, 8, 100_000)["threads"], 3)

    def test_64_ranks_on_uneven_nodes(self) -> None:
        self.assertLessEqual(self.means(64, 5, 1000)["threads"], 3)

    def test_bad_input_is_named(self) -> None:
        self.fails(SCALE, 2, "usage: sw-scale RANKS")
        self.fails([*SCALE, "many"], 2, 'RANKS is "many"')
        self.fails([*SCALE, "4", "5"], 2, 'RANKS_PER_NODE is "5"; expected 1 to 4')
        self.fails([*SCALE, "4"], 1, "SW_TIMEOUT", SW_TIMEOUT="soon")


if __name__ == "__main__":
    main()
