"""The recipes of docs/testing.md. A code block whose first line is a comment with a file name is that file."""

import re
from pathlib import Path

from . import REPOSITORY

BLOCK = re.compile(r"^```\w+\n(?:#|//) ([\w/.]+\.\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read() -> dict[str, str]:
    return dict(BLOCK.findall((REPOSITORY / "docs/testing.md").read_text()))


def write(directory: Path, *names: str) -> None:
    """Writes these recipes, and the seed that they share."""
    recipes = read()
    for name in [*names, *(name for name in recipes if name.startswith("seed/"))]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(recipes[name])
