"""The commands sw-info and sw-perf. The programs lie in the package, beside their libraries."""

import os
import sys

from switchyard import paths, run


def _start(name: str) -> None:
    run.become([str(paths.program_path(name)), *sys.argv[1:]], os.environ)


def info() -> None:
    _start("sw-info")


def perf() -> None:
    _start("sw-perf")
