"""The libraries that scripts/bench compares all-reduce with, each at its fastest known settings."""

import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The peers allocate in each call, and would otherwise pay for page faults in large ones.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}
# Without the last two, Open MPI takes UCX only where it finds a NIC for it.
ON_UCX = {
    "UCX_TLS": "self,sm",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}
# Reductions through shared buffers. By default MPICH has them for small messages only.
RELEASE_GATHER = {
    "MPIR_CVAR_ALLREDUCE_COMPOSITION": "3",
    "MPIR_CVAR_ALLREDUCE_POSIX_INTRA_ALGORITHM": "release_gather",
    "MPIR_CVAR_REDUCE_INTRANODE_BUFFER_TOTAL_SIZE": str(256 << 10),
    "MPIR_CVAR_BCAST_INTRANODE_BUFFER_TOTAL_SIZE": str(256 << 10),
}
LAUNCHERS = {
    "mpich": "mpiexec.hydra -hosts 127.0.0.1 -bind-to core",
    "openmpi": "mpirun --allow-run-as-root --oversubscribe --map-by core --bind-to core",
}
# Open MPI 5's launcher refuses to use loopback while there is another interface.
ONLY_LOOPBACK = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'


@dataclass(frozen=True)
class Peer:
    mpi: str  # its folder in build-peers, and the ending of its sw-perf
    settings: dict[str, str] = field(default_factory=dict)

    def command(self, ranks: int, sw_perf: Path) -> list[str]:
        launcher, *flags = LAUNCHERS[self.mpi].split()
        return [
            *("unshare", "--map-root-user", "--net", "sh", "-c", ONLY_LOOPBACK, "sh"),
            *(str(ROOT / "build-peers" / self.mpi / "bin" / launcher), *flags, "-n", str(ranks)),
            f"{sw_perf}-{self.mpi}",
        ]

    def environment(self) -> dict[str, str]:
        return {"SW_SOCKET_IFNAME": "=lo", **KEEP_FREED_MEMORY, **self.settings}


PEERS = {
    "mpich": Peer("mpich", {"UCX_TLS": "self,sm", **RELEASE_GATHER}),
    "openmpi": Peer("openmpi", ON_UCX),
    "ucc": Peer(
        "openmpi", {**ON_UCX, "OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}
    ),
}


def build() -> None:
    """Install them, and link sw-perf with each."""
    if not shutil.which("micromamba"):
        raise OSError("the peers come from conda-forge; install micromamba, or name other cases")
    targets = " ".join(f"sw-perf-{mpi}" for mpi in LAUNCHERS)
    steps = f"source scripts/setup.sh && need_peers && configure build && build build {targets}"
    if subprocess.call(["bash", "-c", steps], cwd=ROOT):
        raise OSError("cannot install the peers, or build sw-perf with them")
