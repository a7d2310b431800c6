"""Running a program to its end."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path


class ProgramError(RuntimeError):
    """A program exited with a status other than 0."""


def run(
    *command: str | Path,
    env: Mapping[str, str | Path] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float = 900,
) -> str:
    """Returns the standard output. `env` adds to the environment. A failure shows all that was printed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        cwd=cwd,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    if result.returncode != 0:
        raise ProgramError(f"{words} exited with {result.returncode}\n{result.stdout}{result.stderr}")
    return result.stdout
