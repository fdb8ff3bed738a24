"""Reads the JSON that sw-perf writes, and prints tables of it."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

VERSION = 1
PLACEMENTS = ("out_of_place", "in_place")


class ReportError(Exception):
    """A file is not a report that we can read."""


@dataclass(frozen=True)
class Timing:
    time_us: float
    busbw: float


@dataclass(frozen=True)
class Point:
    """One size in one placement. `case` tells apart a run's types, operators and roots."""

    case: str
    size: int
    ours: Timing
    baseline: Timing | None
    ratio: float | None


@dataclass(frozen=True)
class Report:
    collective: str
    ranks: int
    cpu: str  # or the GPU, if the buffers were there
    label: str
    baseline_label: str
    points: dict[str, list[Point]]  # by placement
    summary: dict[str, float]  # the numbers only


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} GiB"


def print_table(heading: list[str], lines: list[list[str]]) -> None:
    if not lines:
        return
    widths = [max(len(cell) for cell in column) for column in zip(heading, *lines, strict=True)]
    print()
    for line in [heading, ["-" * width for width in widths], *lines]:
        print("|", " | ".join(c.ljust(w) for c, w in zip(line, widths, strict=True)), "|")


def _timing(entry: dict[str, Any]) -> Timing:
    return Timing(float(entry["time_us"]), float(entry["busbw"]))


def _point(row: dict[str, Any], placement: str) -> Point:
    entry = row[placement]
    case = str(row["type"])
    if row["op"] != "none":
        case += f" {row['op']}"
    if row["root"] >= 0:
        case += f", root {row['root']}"
    if "baseline" not in entry:
        return Point(case, int(row["size"]), _timing(entry), None, None)
    baseline = _timing(entry["baseline"])
    return Point(case, int(row["size"]), _timing(entry), baseline, float(entry["ratio"]))


def _baseline_label(data: dict[str, Any]) -> str:
    if data["vs"] == "nccl" and not data["nccl"]["is_switchyard"]:
        return f"NCCL {data['nccl']['version']}"
    mpi = str(data["mpi"])
    if data.get("settings", {}).get("OMPI_MCA_coll_ucc_enable") == "1":
        mpi = f"UCC in {mpi}"
    names = {"mpi": mpi, "copy": "The GPU's copy", "bare": "A bare loop", "socket": "A bare loop"}
    return names.get(data["vs"], f"Switchyard, {data['vs']}")


def _report(data: dict[str, Any]) -> Report:
    memory = "" if data["memory"] == "malloc" else f", {data['memory']} memory"
    simulated = " (simulated)" if data.get("simulated") else ""
    return Report(
        collective=str(data["collective"]),
        ranks=int(data["ranks"]),
        cpu=str(data.get("gpu", data["cpu"])),
        label=f"Switchyard{memory}{simulated}",
        baseline_label=_baseline_label(data) + simulated,
        points={p: [_point(row, p) for row in data["rows"]] for p in PLACEMENTS},
        summary={k: float(v) for k, v in data["summary"].items() if k not in PLACEMENTS},
    )


def beside_the_best(reports: list[Report]) -> Report:
    """At each size that all of them compare, the point of the report whose ratio is least. Ratios
    come from turns within one run, so they can be compared between runs where times cannot."""
    points: dict[str, list[Point]] = {}
    for placement in PLACEMENTS:
        tables = [{(p.case, p.size): p for p in r.points[placement] if p.ratio} for r in reports]
        keys = [key for key in tables[0] if all(key in table for table in tables)]
        points[placement] = [
            min((table[key] for table in tables), key=lambda point: point.ratio or 0)
            for key in keys
        ]
    return replace(reports[0], baseline_label=f"The best of {len(reports)}", points=points)


def load(path: Path) -> Report:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"cannot read {path} ({error.strerror})") from error
    except ValueError as error:
        raise ReportError(f"{path} is not JSON ({error}); write it with sw-perf --json") from error
    if not isinstance(data, dict) or data.get("format") != "sw-perf":
        raise ReportError(f"{path} was not written by sw-perf --json")
    if data.get("version") != VERSION:
        raise ReportError(f"{path} has version {data.get('version')}; we read version {VERSION}")
    try:
        return _report(data)
    except KeyError as error:
        raise ReportError(f"{path} lacks the key {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise ReportError(f"{path} has a malformed value ({error})") from error
