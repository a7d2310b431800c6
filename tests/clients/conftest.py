"""The fixtures that every part can use."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.server import Server, is_pulkdb


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--server", type=Path, help="the pulkdb or mongod binary")
    parser.addoption("--only", metavar="REGEX", help="run only these files of the third-party suites")


@pytest.fixture(scope="session")
def binary(pytestconfig: pytest.Config) -> Path:
    """The server binary under test."""
    return Path(pytestconfig.getoption("server"))


@pytest.fixture(scope="module")
def start_server(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Server]]:
    """`start_server(*flags, replica_set=False)`: a new server, which stops when the part ends."""
    with ExitStack() as running:

        def start(*flags: str, replica_set: bool = False) -> Server:
            server = Server(binary, tmp_path_factory.mktemp("server"), *flags, replica_set=replica_set)
            running.callback(server.stop)
            return server

        yield start


@pytest.fixture(scope="module")
def server(binary: Path, start_server: Callable[..., Server]) -> Server:
    """A server with transactions and change streams. pulkdb has them with no flags; mongod needs a replica set."""
    return start_server(replica_set=not is_pulkdb(binary))
