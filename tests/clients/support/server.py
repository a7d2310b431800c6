"""A pulkdb or mongod process on a loopback port."""

import functools
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pymongo import MongoClient

from . import install
from .process import run

Client = MongoClient[dict[str, Any]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


@functools.cache
def is_pulkdb(binary: Path) -> bool:
    return "pulkdb" in run(binary, "--version").lower()


class Server:
    """Keeps its data and its log in `directory`. `replica_set` starts and initiates a one-member set."""

    def __init__(self, binary: Path, directory: Path, *flags: str, replica_set: bool = False) -> None:
        self.port = free_port()
        self.uri = f"mongodb://127.0.0.1:{self.port}"
        self.log = directory / "server.log"
        data = directory / "data"
        data.mkdir()
        self.command = [str(binary), "--bind_ip", "127.0.0.1", "--port", str(self.port)]
        self.command += [] if "--storageUrl" in flags else ["--dbpath", str(data)]
        self.command += [*flags, *(["--replSet", "rs"] if replica_set else [])]
        self.start()
        if replica_set:
            try:
                self.initiate()
            except Exception:
                self.process.kill()
                raise

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=subprocess.STDOUT)
        wait_until(self.is_listening, "the server to listen")

    def is_listening(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with {self.process.returncode}\n{self.log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def initiate(self) -> None:
        with self.client(directConnection=True) as client:
            members = [{"_id": 0, "host": f"localhost:{self.port}"}]
            client.admin.command("replSetInitiate", {"_id": "rs", "members": members})
            wait_until(lambda: client.admin.command("hello")["isWritablePrimary"], "a primary")

    def client(self, **options: Any) -> Client:
        return MongoClient(self.uri, **options)

    def tool(self, name: str, *arguments: str) -> str:
        """Runs one of MongoDB's database tools on this server."""
        return run(install.database_tools() / name, f"--uri={self.uri}", *arguments)

    def stop(self) -> None:
        """Sends SIGTERM, after which the server must exit with 0."""
        self.process.terminate()
        try:
            status = self.process.wait(60)
        finally:
            self.process.kill()
        if status != 0:
            raise RuntimeError(f"the server exited with {status}\n{self.log.read_text()[-4000:]}")

    def restart(self) -> None:
        self.stop()
        self.start()
