"""The real mongosh, set up so that it never calls out."""

import shlex
from pathlib import Path

from . import install as cache
from . import process

SETTINGS = """\
mongosh:
  forceDisableTelemetry: true
  updateURL: ""
  snippetIndexSourceURLs: ""
"""


def install() -> Path:
    """A launcher that has its own home directory and reads SETTINGS as the global configuration."""
    program = [cache.node(), cache.node_modules() / "mongosh/bin/mongosh.js"]

    def write_launcher(directory: Path) -> None:
        directory.mkdir()
        settings, launcher = directory / "mongosh.conf", directory / "mongosh"
        settings.write_text(SETTINGS)
        words = ["env", f"HOME={directory}", f"MONGOSH_GLOBAL_CONFIG_FILE_FOR_TESTING={settings}", *map(str, program)]
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        launcher.chmod(0o755)

    return cache.once("mongosh-launcher", (program, SETTINGS), write_launcher) / "mongosh"


def run(*arguments: str | Path, stdin: str = "") -> str:
    return process.run(install(), "--quiet", *arguments, stdin=stdin)
