"""The drivers' own test suites, unchanged. They are downloaded into the cache and confined to loopback."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import pytest
from support import CLIENTS, install

SUITES_DIRECTORY = CLIENTS / "suites"
PYTEST = ["-m", "pytest", "-p", "guard", "-p", "outcomes", "-p", "no:cacheprovider", "--maxfail=0"]
PYTEST += ["--quiet", "--tb=short", "--show-capture=no", "-o", "log_cli=false", f"--junitxml={os.devnull}"]


def pymongo(files=()):
    source = install.python_source("pymongo", metadata.version("pymongo"))
    # These need a host that does not exist, and a secondary.
    selection = ["-k", "not lazy_connect and not secondary_read"]
    return source, [sys.executable, *PYTEST, *selection, *(f"test/test_{file}.py" for file in files)]


def motor(files=()):
    source = install.python_source("motor", "3.7.1")
    python = install.venv("motor", *install.REQUIREMENTS, "mockupdb") / "python"
    # These talk to a mock server or to a key service.
    left_out = [
        "encrypt",
        "test_generate_keys",
        "test_fetch_next_delete",
        "test_cursor_explicit_close",
        "test_cursor_del",
    ]
    selection = ["-p", "no:asyncio", "-k", " and ".join(f"not {name}" for name in left_out)]
    return source, [python, *PYTEST, *selection, *(f"test/asyncio_tests/test_asyncio_{file}.py" for file in files)]


def django(applications=()):
    source = install.python_source("django-mongodb-backend", "5.2.4")
    python = install.venv("django", "django-mongodb-backend==5.2.4") / "python"
    return source / "tests", [python, SUITES_DIRECTORY / "run_django.py", *applications]


INSTALLS = [pymongo, motor, django]


@dataclass
class Suite:
    name: str
    # Installs the suite, and returns the directory and the command that run some of its files.
    prepare: Callable[[list[str]], tuple[Path, list]]
    files: str
    # How many tests pass on mongod. A server must not get by through making the suite skip them.
    passes: int


SUITES = [
    Suite(
        "pymongo-core",
        pymongo,
        """bulk collation collection collection_management comment common crud_v1 cursor custom_types database
        decimal128 grid_file gridfs gridfs_bucket gridfs_spec json_util_integration monitoring raw_bson
        read_concern run_command""",
        519,
    ),
    Suite(
        "pymongo-spec",
        pymongo,
        "crud_unified command_monitoring session sessions_unified versioned_api_integration change_stream",
        624,
    ),
    Suite("pymongo-transactions", pymongo, "transactions_unified", 181),
    Suite("pymongo-retries", pymongo, "retryable_writes_unified retryable_reads_unified", 393),
    Suite("motor", motor, "await basic change_stream collection cursor database grid_file gridfsbucket session", 116),
    Suite(
        "django",
        django,
        """basic_ db_functions_ expressions_ indexes_ lookup_ model_fields_ model_forms_ models_ queries_
        raw_query_ schema_ transaction_hooks_ transactions_""",
        512,
    ),
]


def known_failures(suite):
    lines = (SUITES_DIRECTORY / "known_failures.txt").read_text().splitlines()
    return {test for name, _, test in (line.partition(" ") for line in lines) if name == suite.name}


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_suite(suite, start_server, pytestconfig, tmp_path):
    only = pytestconfig.getoption("only")
    files = [file for file in suite.files.split() if re.fullmatch(only or ".*", file)]
    if not files:
        pytest.skip("--only matches none of its files")
    directory, command = suite.prepare(files)
    server = start_server("--setParameter", "enableTestCommands=1", replica_set=True)
    outcomes = tmp_path / "outcomes.json"
    env = {"DB_IP": "localhost", "DB_PORT": str(server.port), "OUTCOMES": str(outcomes)}
    env["PYTHONPATH"] = os.pathsep.join([str(SUITES_DIRECTORY), str(directory)])
    subprocess.run(command, cwd=directory, env={**os.environ, **env}, timeout=1200, check=False)

    result = json.loads(outcomes.read_text())
    failed, known = set(result["failed"]), known_failures(suite)
    assert not failed - known, "new failures:\n" + "\n".join(sorted(failed - known))
    if only:
        assert result["passed"] > 0
    else:
        assert not known - failed, "remove from known_failures.txt:\n" + "\n".join(sorted(known - failed))
        assert result["passed"] >= suite.passes, "more tests were skipped than on mongod"
