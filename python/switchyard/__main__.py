"""Runs an unchanged program on Switchyard, or prints where the package keeps its parts."""

import argparse
import shlex
import sys

from switchyard import __version__, paths, run

_PATHS = {
    "library": paths.library_path,
    "nccl": paths.nccl_library_path,
    "include": paths.include_path,
    "deep_ep": paths.drop_in_path,
}
_FLAGS = {
    "cflags": [f"-I{paths.include_path()}"],
    "libs": [
        f"-L{paths.library_path().parent}",
        f"-Wl,-rpath,{paths.library_path().parent}",
        "-lswitchyard",
    ],
}


def _build(_: argparse.Namespace) -> None:
    from switchyard import compiler

    try:
        print(compiler.binding().__file__)
    except compiler.BindingError as error:
        sys.exit(f"switchyard: {error}")


def _print_paths(_: argparse.Namespace) -> None:
    for name, path in _PATHS.items():
        print(f"{name:8}{path()}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="switchyard", description=__doc__)
    parser.add_argument("--version", action="version", version=f"Switchyard {__version__}")
    parser.set_defaults(action=_print_paths)
    commands = parser.add_subparsers(metavar="COMMAND", help="the default prints all paths")
    runner = commands.add_parser(
        "run",
        usage="%(prog)s [flags] -- COMMAND...",
        help="run a command with Switchyard in the place of NCCL, Gloo and DeepEP",
        allow_abbrev=False,
    )
    run.add_arguments(runner)
    runner.set_defaults(action=run.main)
    builder = commands.add_parser("build", help="compile the binding to PyTorch ahead of its use")
    builder.set_defaults(action=_build)
    for name, path in _PATHS.items():
        printer = commands.add_parser(name, help=f"print the path of {path().name}")
        printer.set_defaults(action=lambda _, path=path: print(path()))
    for name, flags in _FLAGS.items():
        printer = commands.add_parser(name, help="print flags for a C program's build")
        printer.set_defaults(action=lambda _, flags=flags: print(shlex.join(flags)))
    options = parser.parse_args()
    options.action(options)


if __name__ == "__main__":
    main()
