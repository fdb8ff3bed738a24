"""The MoE cases of scripts/bench and scripts/bench-nodes: arguments, and sw-perf's table."""

from dataclasses import dataclass
from pathlib import Path

import perf_json

ON_ONE_NODE = ["moe", "--vs", "mpi"]
BETWEEN_NODES = ["moe", "--routing", "uniform", "-w", "0"]


@dataclass(frozen=True)
class Row:
    tokens: str
    routing: str
    time_us: float
    baseline_us: float
    ratio: float
    network_bytes: float
    copies: float


def load(path: Path) -> list[Row]:
    lines = [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
    try:
        rows = [Row(c[0], c[3], *(float(x.replace("N/A", "nan")) for x in c[6:11])) for c in lines]
    except (ValueError, IndexError, TypeError):
        rows = []
    if not rows:
        raise perf_json.ReportError(f"{path} is not a table of sw-perf moe")
    return rows


def print_ratios(path: Path) -> None:
    lines = []
    for row in load(path):
        times = [f"{time_us / 1e3:.2f}" for time_us in (row.time_us, row.baseline_us)]
        lines.append([row.tokens, row.routing, *times, f"{row.ratio:.2f}"])
    perf_json.print_table(
        ["MoE tokens", "Routing", "Ours (ms)", "MPI_Alltoallv (ms)", "Ratio"], lines
    )


def print_link_use(path: Path, mbit: int) -> None:
    """Half of the bytes go each way, and the link carries both halves at once."""
    lines = []
    for row in load(path):
        percent = f"{100 * (row.network_bytes / 2 * 8 / mbit) / row.time_us:.2f}%"
        lines.append([row.tokens, f"{row.time_us / 1e3:.1f}", percent, f"{row.copies:.3f}"])
    perf_json.print_table(
        ["MoE tokens", "Time (ms)", "Of the link", "Copies a token and node"], lines
    )
