"""The command line of `run`: picks the parts, builds the server and hands over to pytest."""

import argparse
import importlib
import sys
from pathlib import Path

import pytest

from . import CLIENTS, cargo

PARTS = sorted(path.stem.removeprefix("test_") for path in CLIENTS.glob("test_*.py"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/clients/run", epilog="Options after -- go to pytest.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--server", type=Path, metavar="BINARY", help="pulkdb or mongod (default: build pulkdb)")
    parser.add_argument("--install", action="store_true", help="only install what the parts need")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_intermixed_args(sys.argv[1:end])
    parts = arguments.parts or PARTS
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")

    if arguments.install:
        for part in parts:
            for install in getattr(importlib.import_module(f"test_{part}"), "INSTALLS", []):
                install()
        return 0

    server = arguments.server or cargo.build("--bin", "pulkdb").program
    if not server.is_file():
        parser.error(f"{server} is not a file")
    files = [str(CLIENTS / f"test_{part}.py") for part in parts]
    return pytest.main([*files, f"--server={server.absolute()}", *sys.argv[end + 1 :]])


if __name__ == "__main__":
    sys.exit(main())
