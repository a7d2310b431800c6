"""Building with Cargo, and finding what it built."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import REPOSITORY
from .process import run


@dataclass
class Build:
    """What Cargo reports of each crate of a build. Where it puts their files is its own affair."""

    artifacts: list[dict[str, Any]]

    @property
    def program(self) -> Path:
        return next(Path(artifact["executable"]) for artifact in self.artifacts if artifact["executable"])

    @property
    def files(self) -> list[Path]:
        return [Path(file) for artifact in self.artifacts for file in artifact["filenames"]]

    def library(self, name: str) -> list[Path]:
        """The code and the metadata of a crate."""
        return [file for file in self.files if file.stem.partition("-")[0] == f"lib{name}"]


def build(*options: str | Path, cwd: Path = REPOSITORY) -> Build:
    output = run("cargo", "build", "--message-format=json-render-diagnostics", *options, cwd=cwd, timeout=1800)
    return Build([message for message in map(json.loads, output.splitlines()) if "filenames" in message])


@functools.cache
def target() -> Path:
    metadata = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=REPOSITORY))
    return Path(metadata["target_directory"])
