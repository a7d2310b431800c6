"""Starts the pulkdb server that this package holds.

with pulkdb.Server() as server:
    client = pymongo.MongoClient(server.uri)
"""

import atexit
import json
import os
import subprocess
import threading
from collections import deque
from importlib import metadata
from pathlib import Path

__all__ = ["Server", "StartError", "binary"]


class StartError(RuntimeError):
    """The server exited before it listened. The message is the server's."""


def binary() -> Path:
    """The `pulkdb` program, whether or not its environment is on the PATH."""
    for file in metadata.files("pulkdb") or []:
        if file.name == "pulkdb":
            return Path(str(file.locate())).resolve()
    raise StartError("the pulkdb package lacks its program; install it again")


class Server:
    """A server on a free port of 127.0.0.1, which keeps its data in memory unless it has a `dbpath`.

    `flags` are more of pulkdb's flags. It is ready when the constructor returns, and stops when Python exits.
    """

    uri: str
    port: int

    def __init__(
        self, *flags: str, seed: str | os.PathLike[str] | None = None, dbpath: str | os.PathLike[str] | None = None
    ) -> None:
        if any(flag.partition("=")[0] in {"--logpath", "--fork"} for flag in flags):
            raise ValueError("--logpath and --fork hide the line that says the server is ready; read Server.log")
        command = [str(binary()), "--port=0", "--logpath="]
        command += ["--storageEngine=inMemory"] if dbpath is None else [f"--dbpath={os.fspath(dbpath)}"]
        command += [] if seed is None else [f"--seed={os.fspath(seed)}"]
        self.log: deque[str] = deque(maxlen=1000)
        """The latest lines of the log."""
        self._process = subprocess.Popen(
            [*command, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        atexit.register(self.stop)
        self._announced = threading.Event()
        threading.Thread(target=self._read_log, daemon=True).start()
        self._announced.wait()
        if not hasattr(self, "uri"):
            self.stop()
            raise StartError("".join(line for line in self.log if not line.startswith("{")).strip())

    def _read_log(self) -> None:
        """Reads to the end, since a server stalls on a full pipe."""
        assert self._process.stdout
        try:
            with self._process.stdout as lines:
                for line in lines:
                    self.log.append(line)
                    if not self._announced.is_set() and '"msg":"Waiting for connections"' in line:
                        attributes = json.loads(line)["attr"]
                        self.uri, self.port = attributes["uri"], attributes["port"]
                        self._announced.set()
        finally:
            self._announced.set()

    def stop(self) -> None:
        """Shuts the server down and waits for it. Stopping twice is harmless."""
        atexit.unregister(self.stop)
        self._process.terminate()
        self._process.wait()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
