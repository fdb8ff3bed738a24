"""scripts/plot: what it draws, and what it refuses."""

import importlib.util
import re
import sys
import unittest
from xml.etree import ElementTree

from reports import write_report
from support import SOURCE, Case, Word, main

PLOT: list[Word] = [sys.executable, SOURCE / "scripts/plot"]
SVG = "{http://www.w3.org/2000/svg}"


@unittest.skipUnless(importlib.util.find_spec("matplotlib"), "matplotlib is missing")
class Plot(Case):
    def test_draws_both_sides_in_both_panels(self) -> None:
        write_report(self.folder / "a.json", {8: (1, 10), 8 << 10: (10, 100), 8 << 20: (100, 1000)})
        self.succeeds([*PLOT, "a.json"])
        image = ElementTree.parse(self.folder / "a.svg")
        texts = {text.text for text in image.iter(f"{SVG}text")}
        title = "all_reduce, float sum, out of place, 2 ranks, A CPU"
        self.assertLessEqual({title, "Switchyard", "An MPI", "8 B", "8 MiB", "Time (µs)"}, texts)

        # The data's lines are the clipped ones with three points; y grows downward.
        paths = [path.get("d", "") for path in image.iter(f"{SVG}path") if path.get("clip-path")]
        heights = [[float(y) for y in re.findall(r"[ML] \S+ (\S+)", path)] for path in paths]
        ours, theirs, our_rate, their_rate = (line for line in heights if len(line) == 3)
        self.assertAlmostEqual(ours[1], theirs[0], places=2)
        self.assertAlmostEqual(ours[0] - ours[1], ours[1] - ours[2], places=2)
        self.assertLess(our_rate[2], their_rate[2])
        self.assertLess((self.folder / "a.svg").stat().st_size, 30_000)

    def test_draws_the_ratio_to_the_best_baseline(self) -> None:
        write_report(self.folder / "a.json", {8: (1, 2), 64: (1, 9), 512: (1, 4)})
        write_report(self.folder / "b.json", {8: (3, 15), 64: (3, 9), 512: (3, 30)})
        self.succeeds([*PLOT, "--best", "a.json", "b.json"])
        paths = ElementTree.parse(self.folder / "a.svg").iter(f"{SVG}path")
        lines = [re.findall(r"[ML] \S+ (\S+)", p.get("d", "")) for p in paths if p.get("clip-path")]
        ours, _, _, ratios = ([*map(float, line)] for line in lines if len(line) == 3)
        self.assertEqual(len(set(ours)), 1)
        # The least ratios are 2, 3 and 4, which lie evenly apart.
        self.assertGreater(ratios[0], ratios[1])
        self.assertAlmostEqual(ratios[0] - ratios[1], ratios[1] - ratios[2], places=2)

    def test_bad_input_leaves_the_output_alone(self) -> None:
        write_report(self.folder / "new.json", {8: (1, 2)}, version=2)
        (self.folder / "old.svg").write_text("earlier")
        self.fails([*PLOT, "new.json", "-o", "old.svg"], 1, "new.json has version 2")
        self.fails([*PLOT, "old.svg", "-o", "new.json"], 1, "must end in one of .svg")
        self.assertEqual((self.folder / "old.svg").read_text(), "earlier")


if __name__ == "__main__":
    main()
