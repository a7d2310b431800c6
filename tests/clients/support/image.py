"""Builds the Dockerfile and runs the image, with no Docker engine and no registry. It needs root.

buildah builds it on stand-ins for the two base images. A container is the image's files as the root
of new mount, process and network namespaces, so its port 27017 is not the machine's.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import REPOSITORY, cargo, install
from .process import run
from .server import wait_until

# The container's address, which exists only inside its network namespace.
ADDRESS = "172.17.0.2"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# What Debian's slim images leave out.
SLIMMED = ["usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man"]


def buildah(store: Path, *arguments: str | Path) -> str:
    storage: list[str | Path] = ["--storage-driver=vfs", "--root", store / "root", "--runroot", store / "run"]
    return run("buildah", *storage, *arguments, env={"BUILDAH_ISOLATION": "chroot"}, timeout=1800).strip()


def commit(store: Path, name: str, files: Path, environment: Mapping[str, object]) -> None:
    container = buildah(store, "from", "scratch")
    buildah(store, "copy", container, files, "/")
    buildah(store, "config", *(f"--env={name}={value}" for name, value in environment.items()), container)
    buildah(store, "commit", "--rm", "--disable-compression", container, name)


def image_store() -> Path:
    """buildah's storage, with the image `base`, which stands in for debian:bookworm-slim."""
    install.debian("buildah", "debootstrap", "iproute2", "procps")

    def bootstrap(store: Path) -> None:
        files = store / "files"
        store.mkdir()
        run("debootstrap", "--variant=minbase", "bookworm", files, timeout=1800)
        for name in [*SLIMMED, "var/cache/apt", "var/lib/apt/lists"]:
            shutil.rmtree(files / name)
        (files / "etc/dpkg/dpkg.cfg.d/slim").write_text("".join(f"path-exclude /{name}/*\n" for name in SLIMMED))
        commit(store, "base", files, {"PATH": PATH})
        shutil.rmtree(files)

    return install.once("images", SLIMMED, bootstrap)


def commit_toolchain(store: Path, files: Path) -> list[str]:
    """Makes the image `toolchain`, which stands in for rust, and returns the mounts that it needs.

    It borrows this machine's compilers, crates and target directory, so there is next to nothing to compile.
    """
    links = {"usr": "host/usr", "etc/alternatives": "../host/alternatives"}
    for link, target in (links | {name: f"usr/{name}" for name in ["bin", "lib", "lib64"]}).items():
        (files / link).parent.mkdir(parents=True, exist_ok=True)
        (files / link).symlink_to(target)
    (files / "tmp").mkdir()
    sysroot = run("rustc", "--print", "sysroot", cwd=REPOSITORY).strip()
    home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    environment: dict[str, object] = {k: v for k, v in os.environ.items() if k.startswith(("CARGO_", "RUST"))}
    environment |= {"PATH": f"{sysroot}/bin:{PATH}", "CARGO_HOME": home, "CARGO_NET_OFFLINE": "true"}
    commit(store, "toolchain", files, environment | {"CARGO_TARGET_DIR": cargo.target()})
    borrowed = ["/usr:/host/usr:ro", "/etc/alternatives:/host/alternatives:ro", f"{sysroot}:{sysroot}:ro"]
    return [f"--volume={mount}" for mount in [*borrowed, f"{home}:{home}", f"{cargo.target()}:{cargo.target()}"]]


@dataclass
class Image:
    files: Path
    config: dict[str, Any]


@contextmanager
def built(scratch: Path) -> Iterator[Image]:
    store = image_store()
    with install.locked("buildah"):
        try:
            mounts = commit_toolchain(store, scratch)
            choices = ["BUILD_IMAGE=localhost/toolchain", "BASE_IMAGE=localhost/base", "PROFILE=dev"]
            options = ["--format=docker", "--pull-never", "--tag=pulkdb", *(f"--build-arg={c}" for c in choices)]
            buildah(store, "build", *options, *mounts, REPOSITORY)
            config = json.loads(buildah(store, "inspect", "--type=image", "localhost/pulkdb"))["Docker"]["config"]
            container = buildah(store, "from", "--pull-never", "localhost/pulkdb")
            files = Path(buildah(store, "mount", container))
            # An engine provides this file.
            (files / "etc/hosts").write_text("127.0.0.1 localhost\n")
            yield Image(files, config)
        finally:
            buildah(store, "rm", "--all")
            for name in buildah(store, "images", "--format={{.Name}}").split():
                if name in {"localhost/pulkdb", "localhost/toolchain"}:
                    buildah(store, "rmi", name)


class Container:
    """What `docker run` would start. `directory` holds its log and its volumes, which another may reuse.

    `files` are copied in first, each with its mode, and must lie in a volume, /tmp or the init directory.
    """

    def __init__(
        self,
        image: Image,
        directory: Path,
        *command: str,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, tuple[str, int]] | None = None,
        entrypoint: Sequence[str] = (),
    ) -> None:
        self.image, self.directory = image, directory
        self.environment = [*image.config["Env"], *(f"{name}={value}" for name, value in (env or {}).items())]
        setup: list[list[object]] = [
            ["ip", "link", "set", "lo", "up"],
            ["ip", "address", "add", ADDRESS, "dev", "lo"],
            ["mount", "--types=proc", "proc", image.files / "proc"],
            ["mount", "--rbind", "/dev", image.files / "dev"],
            ["mount", "--types=tmpfs", "shm", image.files / "dev/shm"],
        ]
        for volume in [*image.config["Volumes"], "/tmp", "/docker-entrypoint-initdb.d"]:
            self.path(volume).mkdir(parents=True, exist_ok=True)
            setup.append(["mount", "--bind", self.path(volume), f"{image.files}{volume}"])
        self.path("/tmp").chmod(0o1777)
        for name, (text, mode) in (files or {}).items():
            self.path(name).parent.mkdir(parents=True, exist_ok=True)
            self.path(name).write_text(text)
            self.path(name).chmod(mode)
        program = [*(entrypoint or image.config["Entrypoint"]), *(command or image.config["Cmd"])]
        setup.append(["exec", "chroot", image.files, "env", "-i", *self.environment, *program])
        script = " && ".join(shlex.join(map(str, words)) for words in setup)
        with (directory / "log").open("w") as log:
            isolate = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
            self.process = subprocess.Popen([*isolate, "sh", "-c", script], stdout=log, stderr=subprocess.STDOUT)

    def path(self, name: str) -> Path:
        return self.directory / name.lstrip("/")

    def log(self) -> str:
        return (self.directory / "log").read_text()

    def wait_for(self, phrase: str, times: int = 1) -> None:
        def is_logged() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"the container exited with {self.process.returncode}\n{self.log()}")
            return self.log().lower().count(phrase.lower()) >= times

        wait_until(is_logged, repr(phrase))

    def pid(self) -> str:
        """Of the container's first process, as this machine numbers it."""
        return run("pgrep", "--parent", str(self.process.pid)).strip()

    def execute(self, *command: str) -> str:
        """`docker exec`."""
        enter = ["nsenter", "--target", self.pid(), "--mount", "--net", "--pid", "--root", "--wd"]
        return run(*enter, "env", "-i", *self.environment, *command, timeout=60).strip()

    def passes(self, check: Sequence[str]) -> bool:
        """Runs a health check, in the form that images and compose files have."""
        try:
            self.execute(*(["sh", "-c"] if check[0] == "CMD-SHELL" else []), *check[1:])
        except RuntimeError:
            return False
        return True

    def wait_until_healthy(self, check: Sequence[str] = ()) -> None:
        """`check` is by default the image's own."""
        self.wait_for("Waiting for connections")
        wait_until(lambda: self.passes(check or self.image.config["Healthcheck"]["Test"]), "health")

    def python(self, statements: str, credentials: str = "") -> str:
        """Runs statements with a PyMongo `client`, which dials the container's address as through a mapped port."""
        uri = f"mongodb://{credentials}{'@' * bool(credentials)}{ADDRESS}/?directConnection=true"
        script = f"import pymongo\nclient = pymongo.MongoClient({uri!r})\n{statements}"
        return run("nsenter", "--target", self.pid(), "--net", sys.executable, "-c", script).strip()

    def stop(self) -> int:
        """`docker stop`. Returns the exit status."""
        try:
            if self.process.poll() is None:
                run("kill", "-TERM", self.pid())
            return self.process.wait(10)
        finally:
            self.process.kill()
