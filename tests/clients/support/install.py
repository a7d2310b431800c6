"""Installs clients into the cache directory, each once.

An installation is named after what it holds, so changing a version installs afresh, and clones or
concurrent runs can share one cache.
"""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import CLIENTS
from .process import ProgramError, run

CACHE = Path(os.environ.get("PULKDB_CLIENTS_CACHE", CLIENTS / ".cache")).resolve()
REQUIREMENTS = (CLIENTS / "requirements.txt").read_text().split()
NODE_VERSION = 26


@contextmanager
def locked(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def persist(download: Callable[[], object]) -> None:
    """Tries again after a failure, as registries have their bad moments."""
    for pause in (5, 30):
        try:
            download()
            return
        except ProgramError as error:
            print(f"{error}\nTrying again in {pause} s.", file=sys.stderr)
            time.sleep(pause)
    download()


def once(name: str, recipe: object, install: Callable[[Path], object]) -> Path:
    """The directory that `install` fills, unless it did so before for an equal `recipe`."""
    directory = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"

    def attempt() -> None:
        shutil.rmtree(directory, ignore_errors=True)
        install(directory)

    with locked(directory.name):
        if not (directory / ".installed").exists():
            persist(attempt)
            (directory / ".installed").touch()
    return directory


def conda(name: str, *packages: str) -> Path:
    """The `bin` directory of an environment with these conda-forge packages."""

    def install(directory: Path) -> None:
        if not shutil.which("micromamba"):
            raise RuntimeError(f"{name} comes from conda-forge: put micromamba on the PATH")
        channel = ["--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", directory, *channel, *packages)

    return once(name, packages, install) / "bin"


def debian(*packages: str) -> None:
    """Installs Debian packages. They are the only thing that goes outside the cache."""
    with locked("apt"):
        query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *packages]
        states = subprocess.run(query, capture_output=True, text=True, check=False).stdout.split()
        if states != ["installed"] * len(packages):
            apt = [*([] if os.geteuid() == 0 else ["sudo"]), "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
            env = {"DEBIAN_FRONTEND": "noninteractive"}
            persist(lambda: run(*apt, "update"))
            persist(lambda: run(*apt, "install", "--no-install-recommends", *packages, env=env))


def venv(name: str, *requirements: str) -> Path:
    """The `bin` directory of a Python environment with these packages."""

    def install(directory: Path) -> None:
        run(sys.executable, "-m", "venv", directory)
        run(directory / "bin/pip", "install", "--quiet", "--no-compile", *requirements)

    return once(name, requirements, install) / "bin"


def python_source(name: str, version: str) -> Path:
    """The unpacked source distribution of a Python package, which holds its tests."""

    def install(directory: Path) -> None:
        pip = venv("build", "hatchling", "hatch-requirements-txt", "setuptools>=77", "setuptools_scm", "wheel") / "pip"
        only_source = ["--no-binary", ":all:", "--no-deps", "--no-build-isolation"]
        run(pip, "download", *only_source, "--dest", directory, f"{name}=={version}", env={"NO_EXT": "1"})
        with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
            archive.extractall(directory, filter="data")

    return next(path for path in once(f"{name}-source", version, install).iterdir() if path.is_dir())


@functools.cache
def node() -> Path:
    """The `node` on the PATH, unless it is too old."""
    program = shutil.which("node")
    version = run(program, "--version").strip() if program else None
    if not program or not version or int(version.removeprefix("v").partition(".")[0]) < NODE_VERSION:
        raise RuntimeError(f"put Node.js {NODE_VERSION} or later on the PATH; it has {version or 'none'}")
    return Path(program)


def node_modules() -> Path:
    """The npm packages, exactly as `package-lock.json` has them. Their install scripts do not run."""
    files = {name: (CLIENTS / name).read_text() for name in ("package.json", "package-lock.json")}

    def install(directory: Path) -> None:
        node()
        directory.mkdir()
        for name, text in files.items():
            (directory / name).write_text(text)
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", cwd=directory)

    return once("npm", files, install) / "node_modules"


def database_tools() -> Path:
    """The directory of mongodump, mongorestore and the rest."""
    return conda("mongo-tools", "mongo-tools")
