"""Lints the Python, JavaScript and shell files of the repository."""

import re
import subprocess
import sys
from pathlib import Path

from support import REPOSITORY, install
from support.process import run


def is_shell_script(path: Path) -> bool:
    with (REPOSITORY / path).open("rb") as file:
        return re.match(rb"#!.*\b(ba)?sh\b", file.readline(100)) is not None


def is_test(path: Path) -> bool:
    return path.name.startswith("test_")


listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
files = [Path(name) for name in listing.split("\0") if (REPOSITORY / name).is_file()]
python_files = [path for path in files if path.suffix == ".py"]
javascript_files = [path for path in files if path.suffix in {".js", ".mjs", ".cjs"}]

python_tools = install.venv("lint", "ruff==0.17.9", "mypy==2.5.0", *install.REQUIREMENTS)
oxlint = install.node_modules() / ".bin/oxlint"
install.debian("shellcheck")

commands: list[list[str | Path]] = [
    [python_tools / "ruff", "check", *python_files],
    [python_tools / "ruff", "format", "--check", *python_files],
    [python_tools / "mypy", "--strict", "--ignore-missing-imports", *(p for p in python_files if not is_test(p))],
    [install.node(), oxlint, "--deny-warnings", *javascript_files],
    ["shellcheck", *filter(is_shell_script, files)],
]
statuses = [subprocess.run(command, cwd=REPOSITORY, check=False).returncode for command in commands]
sys.exit(any(statuses))
