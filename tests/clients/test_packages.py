"""The wheel, the npm package and the crate, each installed outside the checkout, running docs/testing.md's recipes.

They are built from the checkout, in debug and in its target directory, whatever `--server` says.
"""

import json
import os
import subprocess
import sys
import sysconfig

import pytest
from support import REPOSITORY, cargo, install, recipes
from support.process import run
from support.server import Server, wait_until
from test_drivers import rust_build

MISSING_INDEX = """
import pytest

def test_scan(pulkdb_database):
    pulkdb_database.orders.find_one({"total": 30})

@pytest.mark.pulkdb_allow_scans
def test_allowed(pulkdb_database):
    pulkdb_database.orders.find_one({"total": 30})

def test_indexed(pulkdb_database):
    pulkdb_database.orders.find_one({"user": "ada"})
"""

LOGGING_CONFIG = "systemLog: {destination: file, path: mongod.log}"

TEMPLATE_IN_PYTHON = """
import datetime, pytest

@pytest.fixture(scope="session")
def pulkdb_template(pulkdb_client):
    pulkdb_client.template.users.insert_one({"_id": "ada"})
    return "template"

@pytest.mark.parametrize("turn", range(6))
def test_alone(pulkdb_client, pulkdb_database, turn):
    assert pulkdb_database.users.delete_many({}).deleted_count == 1
    assert pulkdb_client.admin.command("moveClock", 60)["offsetMillis"] == 60_000
"""


def python_tools():
    return install.venv("wheel-tools", "maturin==1.17.3", "pytest-xdist==3.9.0", *install.REQUIREMENTS)


INSTALLS = [python_tools, install.node_modules, rust_build]


def test_cargo_install(tmp_path):
    """Cargo resolves the last commit, and takes the crates that this checkout has compiled for that commit's."""
    # Otherwise the commit's code would be compiled into the target directory, and pass for the checkout's.
    cargo.build("--locked")
    options = ["--locked", "--debug", "--root", tmp_path, "--target-dir", cargo.target()]
    command = ["cargo", "install", "--git", REPOSITORY.as_uri(), "pulkdb", *options]
    run(*command, cwd=tmp_path, env={"PCRE2_SYS_STATIC": "1"}, timeout=1800)
    server = Server(tmp_path / "bin/pulkdb", tmp_path)
    try:
        with server.client() as client:
            client.shop.orders.insert_one({"_id": 1})
            assert client.shop.orders.find_one() == {"_id": 1}
    finally:
        server.stop()


def test_rust_recipe(tmp_path):
    """Links the recipe by hand to the library and the driver that are already built."""
    recipes.write(tmp_path, "tests/orders.rs")
    builds = {"pulkdb": cargo.build("--locked", "--lib"), "mongodb": rust_build()}
    crates = [f"--extern={name}={file}" for name, build in builds.items() for file in build.library(name)]
    paths = {f"-Ldependency={file.parent}" for build in builds.values() for file in build.files}
    run("rustc", "--edition=2024", "--test", "tests/orders.rs", *crates, *paths, cwd=tmp_path)
    assert "1 passed" in run(tmp_path / "orders", cwd=tmp_path)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A new environment with the wheel. It borrows pytest and PyMongo from the tools' environment."""
    directory, tools = tmp_path_factory.mktemp("python"), python_tools()
    run(sys.executable, "-m", "venv", "--without-pip", directory)
    ours, theirs = (sysconfig.get_path("purelib", "venv", {"base": base}) for base in [directory, tools.parent])
    with open(f"{ours}/tools.pth", "w") as file:
        file.write(theirs)
    env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "MATURIN_PEP517_ARGS": "--profile dev"}
    options = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    run(directory / "bin/python", "-m", "pip", "install", *options, REPOSITORY / "packages/python", env=env)
    return directory / "bin/python"


def test_pytest_recipe(python, tmp_path):
    recipes.write(tmp_path, "pytest.ini", "test_orders.py", "test_sessions.py")
    assert "4 passed" in run(python, "-m", "pytest", cwd=tmp_path)


def test_pytest_workers(python, tmp_path):
    (tmp_path / "test_it.py").write_text(TEMPLATE_IN_PYTHON)
    assert "6 passed" in run(python, "-m", "pytest", "-n", "2", cwd=tmp_path)


def test_pytest_requires_indexes(python, tmp_path):
    recipes.write(tmp_path, "pytest.ini")
    (tmp_path / "test_it.py").write_text(MISSING_INDEX)
    command = [python, "-m", "pytest", "--pulkdb-require-indexes"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert "no index on orders serves {'total': {'$eq': '?'}}: create {'total': 1}" in output
    assert "FAILED test_it.py::test_scan" in output
    assert "1 failed, 2 passed" in output


def test_python_start_error(python, tmp_path):
    with pytest.raises(RuntimeError, match="StartError: pulkdb: cannot seed: nowhere: No such file"):
        run(python, "-c", "import pulkdb; pulkdb.Server(seed='nowhere')", cwd=tmp_path)


def test_python_starts_with_a_config_that_names_a_log(python, tmp_path):
    (tmp_path / "mongod.conf").write_text(LOGGING_CONFIG)
    script = "import pulkdb; print(pulkdb.Server('--config=mongod.conf').uri)"
    assert run(python, "-c", script, cwd=tmp_path, timeout=60).startswith("mongodb://")


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    env = {"PULKDB_PROFILE": "dev", "npm_config_update_notifier": "false"}
    run("npm", "pack", "--pack-destination", directory, cwd=REPOSITORY / "packages/npm", env=env, timeout=1800)
    (directory / "package.json").write_text("{}")
    run("npm", "install", "--offline", "--no-audit", next(directory.glob("*.tgz")), cwd=directory, env=env)
    (directory / "node_modules/mongodb").symlink_to(install.node_modules() / "mongodb")
    return directory


def test_node_recipe(node_project):
    recipes.write(node_project, "orders.test.mjs")
    assert "# pass 2" in run(install.node(), "--test", "--test-reporter=tap", "orders.test.mjs", cwd=node_project)


def test_node_program_has_the_package_version(node_project):
    version = json.loads((node_project / "node_modules/pulkdb/package.json").read_text())["version"]
    assert run(node_project / "node_modules/.bin/pulkdb", "--version").endswith(f"pulkdb version {version}\n")


def test_node_stops_a_forgotten_server(node_project):
    run(install.node(), "--eval", "require('pulkdb').start({dbpath: 'data'})", cwd=node_project, timeout=60)
    wait_until(lambda: not (node_project / "data/pulkdb.pid").exists(), "the server to stop")
    assert (node_project / "data/pulkdb.format").exists()


def test_node_stops_a_server_at_the_end_of_its_block(node_project):
    script = """
        import { existsSync } from "node:fs";
        import { start } from "pulkdb";
        {
          await using server = await start({ dbpath: "block" });
          console.log(existsSync("block/pulkdb.pid"));
        }
        console.log(existsSync("block/pulkdb.pid"));
    """
    assert run(install.node(), "--input-type=module", stdin=script, cwd=node_project).split() == ["true", "false"]


def test_node_start_error(node_project):
    with pytest.raises(RuntimeError, match="Error: pulkdb: cannot seed: nowhere: No such file"):
        run(install.node(), "--eval", "require('pulkdb').start({seed: 'nowhere'})", cwd=node_project)


def test_node_starts_with_a_config_that_names_a_log(node_project):
    (node_project / "mongod.conf").write_text(LOGGING_CONFIG)
    script = "require('pulkdb').start({flags: ['--config=mongod.conf']}).then((server) => console.log(server.uri))"
    assert run(install.node(), "--eval", script, cwd=node_project, timeout=60).startswith("mongodb://")


def test_node_types(node_project):
    (node_project / "use.mts").write_text(
        'import { start } from "pulkdb";\n'
        'await using server = await start({ flags: ["--auth"] });\n'
        "export const uri: string = server.uri;\n"
        "// @ts-expect-error\n"
        'await start({ port: "1" });\n'
    )
    tsc = install.node_modules() / ".bin/tsc"
    run(install.node(), tsc, "--noEmit", "--strict", "--module", "nodenext", "use.mts", cwd=node_project)
