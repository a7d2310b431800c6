"""Harnesses that start a mongod binary, unchanged, given the binary under test."""

import pytest
from support import PROGRAMS, install
from support.process import run


def pytest_mongo():
    return install.venv("pytest-mongo", "pytest-mongo==6.0.0") / "pytest"


INSTALLS = [install.node_modules, pytest_mongo]

PYTEST_MONGO_TESTS = """
import pytest

@pytest.mark.parametrize("turn", [1, 2])
def test_starts_clean(mongodb, turn):
    assert mongodb.test.orders.count_documents({}) == 0
    mongodb.test.orders.insert_one({"_id": turn})
    assert mongodb.test.orders.find_one() == {"_id": turn}
"""


@pytest.mark.parametrize(
    ("mode", "steps"),
    [
        ("standalone", ["query"]),
        ("standalone-auth", ["query", "stranger refused"]),
        ("replica-set", ["query", "transaction"]),
        ("replica-set-auth", ["query", "transaction", "stranger refused"]),
    ],
)
def test_memory_server(binary, mode, steps):
    env = {"NODE_PATH": install.node_modules(), "MONGOMS_SYSTEM_BINARY": binary, "MONGOMS_RUNTIME_DOWNLOAD": "false"}
    assert run(install.node(), PROGRAMS / "memory-server.js", mode, env=env).splitlines() == [*steps, "stopped"]


@pytest.mark.parametrize("login", [[], ["--mongo-username=ada", "--mongo-password=secret"]], ids=["open", "auth"])
def test_pytest_mongo(binary, tmp_path, login):
    (tmp_path / "test_it.py").write_text(PYTEST_MONGO_TESTS)
    assert "2 passed" in run(pytest_mongo(), f"--mongo-exec={binary}", *login, cwd=tmp_path)
