"""Where Cargo builds this checkout."""

import functools
import json
from pathlib import Path

from . import REPOSITORY
from .process import run


@functools.cache
def target() -> Path:
    metadata = json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1", cwd=REPOSITORY))
    return Path(metadata["target_directory"])
