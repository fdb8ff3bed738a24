"""Prints the package's paths, or compiles its binding to PyTorch ahead of the first use."""

import argparse
import sys

from switchyard import paths

_PATHS = {
    "library": paths.library_path,
    "nccl": paths.nccl_library_path,
    "include": paths.include_path,
    "deep_ep": paths.drop_in_path,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m switchyard", description=__doc__)
    parser.add_argument(
        "what",
        nargs="?",
        choices=[*_PATHS, "build"],
        help="one path to print, or build; the default prints all paths",
    )
    what = parser.parse_args().what
    if what == "build":
        from switchyard import compiler

        try:
            print(compiler.binding().__file__)
        except compiler.BindingError as error:
            sys.exit(f"switchyard: {error}")
    elif what:
        print(_PATHS[what]())
    else:
        for name, path in _PATHS.items():
            print(f"{name:8}{path()}")


if __name__ == "__main__":
    main()
