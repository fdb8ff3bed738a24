"""Reports in the format of sw-perf, with chosen times."""

import json
from pathlib import Path


def write_report(path: Path, times_us: dict[int, tuple[float, float]], version: int = 1) -> None:
    """`times_us` holds our time and the baseline's for each size."""
    rows = []
    for size, (ours, theirs) in times_us.items():
        timing = {
            "time_us": ours,
            "busbw": size / ours / 1000,
            "ratio": theirs / ours,
            "baseline": {"time_us": theirs, "busbw": size / theirs / 1000},
        }
        row = {"size": size, "type": "float", "op": "sum", "root": -1}
        rows.append(row | {"out_of_place": timing, "in_place": timing})
    report = {"format": "sw-perf", "version": version, "collective": "all_reduce", "ranks": 2}
    report |= {"cpu": "A CPU", "mpi": "An MPI", "memory": "malloc", "vs": "mpi"}
    path.write_text(json.dumps(report | {"rows": rows, "summary": {}}))
