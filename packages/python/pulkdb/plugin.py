"""The pytest plugin: one server for each pytest process, and a database for each test.

Every xdist worker has its own server, so one worker's clock, fail points and query plans never reach another.
"""

import itertools
import shlex
from collections.abc import Generator, Iterator
from typing import Any
from urllib.parse import urlsplit

import pytest
from pymongo import MongoClient
from pymongo.database import Database

from . import Server

Client = MongoClient[dict[str, Any]]

REQUIRE_HELP = "fail a test whose queries scan a collection or sort in memory"
CLIENT = pytest.StashKey[Client]()
numbers = itertools.count(1)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pulkdb").addoption("--pulkdb-require-indexes", action="store_true", help=REQUIRE_HELP)
    parser.addini("pulkdb_require_indexes", REQUIRE_HELP, type="bool", default=False)
    parser.addini("pulkdb_seed", "a mongodump directory or JSON files to load, relative to this file")
    parser.addini("pulkdb_template", "the database that each test gets a copy of")
    parser.addini("pulkdb_flags", "more flags for the server")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "pulkdb_allow_scans: exempt this test from --pulkdb-require-indexes")


@pytest.fixture(scope="session")
def pulkdb_server(pytestconfig: pytest.Config) -> Iterator[Server]:
    """The server, in memory and with test commands on."""
    directory = pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath
    seed = pytestconfig.getini("pulkdb_seed")
    flags = ["--setParameter=enableTestCommands=1", *shlex.split(pytestconfig.getini("pulkdb_flags"))]
    with Server(*flags, seed=directory / seed if seed else None) as server:
        yield server


@pytest.fixture(scope="session")
def pulkdb_client(pulkdb_server: Server, pytestconfig: pytest.Config) -> Iterator[Client]:
    """A PyMongo client of the server."""
    client: Client = MongoClient(pulkdb_server.uri)
    with client:
        pytestconfig.stash[CLIENT] = client
        yield client
        del pytestconfig.stash[CLIENT]


@pytest.fixture(scope="session")
def pulkdb_template(pulkdb_client: Client, pytestconfig: pytest.Config) -> str | None:
    """The name of the database that each test gets a copy of. Override it to fill one in Python."""
    named: str = pytestconfig.getini("pulkdb_template")
    seeded = sorted(set(pulkdb_client.list_database_names()) - {"admin", "config", "local"})
    if named in seeded:
        return named
    if named or (pytestconfig.getini("pulkdb_seed") and len(seeded) > 1):
        pytest.fail(f"set pulkdb_template to one of the seed's databases: {seeded}", pytrace=False)
    return seeded[0] if seeded and pytestconfig.getini("pulkdb_seed") else None


@pytest.fixture
def pulkdb_database(pulkdb_client: Client, pulkdb_template: str | None) -> Iterator[Database[dict[str, Any]]]:
    """A database for this test alone: empty, or a copy of the template. The clock is reset afterwards."""
    name = f"test_{next(numbers)}"
    if pulkdb_template:
        pulkdb_client[pulkdb_template].command("forkDatabase", name)
    yield pulkdb_client[name]
    pulkdb_client.drop_database(name)
    pulkdb_client.admin.command("moveClock", "reset")


@pytest.fixture
def pulkdb_uri(pulkdb_server: Server, pulkdb_database: Database[dict[str, Any]]) -> str:
    """A connection string whose default database is `pulkdb_database`, for the code under test."""
    return urlsplit(pulkdb_server.uri)._replace(path=f"/{pulkdb_database.name}").geturl()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Judges the queries of the test's body, and not those of its fixtures."""
    config = item.config
    required = config.getoption("pulkdb_require_indexes") or config.getini("pulkdb_require_indexes")
    client = config.stash.get(CLIENT, None)
    if not required or client is None or item.get_closest_marker("pulkdb_allow_scans"):
        return (yield)
    client.admin.command("queryPlanReport", reset=True)
    yield
    if shapes := client.admin.command("queryPlanReport", reset=True)["shapes"]:
        pytest.fail("\n".join(map(describe, shapes)), pytrace=False)


def describe(shape: dict[str, Any]) -> str:
    order = f" sorted by {shape['sort']}" if "sort" in shape else ""
    advice = " and ".join(map(str, shape["suggestedIndexes"]))
    remedy = f"create {advice}" if advice else "rewrite it, or mark the test pulkdb_allow_scans"
    return f"no index on {shape['ns'].partition('.')[2]} serves {shape['filter']}{order}: {remedy}"
