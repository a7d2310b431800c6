"""The image, started and probed as each Testcontainers module and compose file would do it."""

import json
import os
from contextlib import ExitStack

import pytest
from support import image as images
from support import install, recipes
from support.image import ADDRESS, Container
from support.process import run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="namespaces and debootstrap need root")

READY = "Waiting for connections"
INIT = "/docker-entrypoint-initdb.d"
TRANSACTION = """
with client.start_session() as session:
    session.with_transaction(lambda _: client.shop.sales.insert_one({"_id": 1}, session=session))
print(client.shop.sales.find_one())
"""


def yaml_reader():
    return install.venv("yaml", "pyyaml") / "python"


INSTALLS = [images.image_store, yaml_reader] if os.geteuid() == 0 else []


def root(user, password):
    return {"MONGO_INITDB_ROOT_USERNAME": user, "MONGO_INITDB_ROOT_PASSWORD": password}


def either_shell(arguments):
    return ["sh", "-c", f"mongosh {arguments} || mongo {arguments}"]


def check_service(container, credentials=""):
    assert container.python(TRANSACTION, credentials) == "{'_id': 1}"
    if credentials:
        with pytest.raises(RuntimeError, match="requires authentication"):
            container.python("client.shop.sales.find_one()")
    assert container.stop() == 0


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with images.built(tmp_path_factory.mktemp("toolchain")) as image:
        yield image


@pytest.fixture
def start(image, tmp_path):
    """Starts a container. Those of one test share their volumes."""
    with ExitStack() as running:

        def start(*command, **options):
            container = Container(image, tmp_path, *command, **options)
            running.callback(container.stop)
            return container

        yield start


def test_layout(image, start):
    # This binary is a debug build. Of the image's 120 MB, 35 are left for a release build.
    assert int(run("du", "--summarize", "--bytes", "--exclude=pulkdb", image.files).split()[0]) < 85e6
    assert image.config["Volumes"].keys() == {"/data/db", "/data/configdb"}
    assert image.config["ExposedPorts"].keys() == {"27017/tcp"}

    container = start()
    container.wait_until_healthy()
    assert container.execute("stat", "--format=%U", "/proc/1", "/data/db/pulkdb.format").split() == ["mongodb"] * 2
    assert "ssl" not in container.execute("ldd", "/usr/bin/pulkdb")
    check_service(container)


def test_other_commands_pass_through(start):
    for command, output in [(["--version"], "db version v8."), (["id", "-un"], "root")]:
        container = start(*command)
        assert container.process.wait(60) == 0
        assert container.log().startswith(output)


def test_java(start):
    container = start("--replSet", "docker-rs")
    container.wait_for(READY)
    container.execute("sh", "-c", 'mongosh mongo --eval "rs.initiate();" || mongo --eval "rs.initiate();"')
    poll = (
        "var attempt = 0; while (db.runCommand( { isMaster: 1 } ).ismaster==false) "
        "{ if (attempt > 60) {quit(1);} print('waiting ' + attempt); sleep(100); attempt++; }"
    )
    container.execute("sh", "-c", f'mongosh mongo --eval "{poll}" || mongo --eval "{poll}"')
    container.execute("mongosh", "--eval", "if (db.adminCommand({replSetGetStatus: 1})['myState'] != 1) quit(900)")
    check_service(container)


@pytest.mark.parametrize("shell", ["mongosh", "mongo admin"])
@pytest.mark.parametrize("credentials", ["", "ada:secret"])
def test_node(start, shell, credentials):
    if credentials:
        key = {"/data/db/key.txt": ("1111111111", 0o400)}
        container = start("--replSet", "rs0", "--keyFile", "/data/db/key.txt", env=root("ada", "secret"), files=key)
        shell += " -u ada -p secret"
    else:
        container = start("--replSet", "rs0")
    script = (
        "try { rs.status(); } catch (e) { rs.initiate(); } "
        "while (db.runCommand({isMaster: 1}).ismaster==false) { sleep(100); }"
    )
    container.wait_until_healthy(["CMD-SHELL", f"{shell} --quiet --eval '{script}'"])
    check_service(container, credentials)


def test_python(start):
    container = start(env=root("test", "test"))
    container.wait_for(READY)
    check_service(container, "test:test")


GO_ENTRYPOINT = """#!/bin/bash
set -Eeuo pipefail
openssl rand -base64 756 >/tmp/mongo_keyfile
chown "$(cut -d: -f1,5 /etc/passwd | grep mongo)" /tmp/mongo_keyfile
chmod 400 /tmp/mongo_keyfile
exec $(find /usr/local/bin -name 'docker-entrypoint.*') "$@"
"""


@pytest.mark.parametrize("credentials", ["", "ada:secret"])
def test_go(start, credentials):
    if credentials:
        wrapper = {"entrypoint": ["/tmp/entrypoint.sh"], "files": {"/tmp/entrypoint.sh": (GO_ENTRYPOINT, 0o755)}}
        container = start("--replSet", "rs", "--keyFile", "/tmp/mongo_keyfile", env=root("ada", "secret"), **wrapper)
    else:
        container = start("--replSet", "rs")
    container.wait_for(READY)
    login = "--username ada --password secret" if credentials else ""
    initiate = f"rs.initiate({{ _id: 'rs', members: [ {{ _id: 0, host: '{ADDRESS}:27017' }} ] }})"
    for script in [initiate, "rs.status().ok"]:
        container.wait_until_healthy(["CMD", *either_shell(f'--quiet {login} --eval "{script}"')])
    check_service(container, credentials)


@pytest.mark.parametrize(("credentials", "lines"), [("", 1), ("mongo:mongo", 2)])
def test_dotnet(start, credentials, lines):
    container = start(env=root(*credentials.split(":")) if credentials else root("", ""))
    container.wait_for(READY, lines)
    check_service(container, credentials)
    assert container.log().count(READY) == lines


def test_dotnet_replica_set(start):
    key = "/tmp/mongodb-keyfile"
    scripts = {
        "/tmp/initiate.js": "var r = rs.initiate({_id: 'rs0', members: [{_id: 0, host: '127.0.0.1:27017'}]});"
        "quit(r.ok === 1 ? 0 : 1);",
        "/tmp/primary.js": "quit(db.runCommand({hello: 1}).isWritablePrimary ? 0 : 1);",
    }
    files = {name: (text, 0o644) for name, text in scripts.items()}
    files[f"{INIT}/01-key.sh"] = (f"#!/bin/bash\nopenssl rand -base64 32 > {key}\nchmod 600 {key}\n", 0o755)
    container = start("--replSet", "rs0", "--keyFile", key, "--bind_ip_all", env=root("mongo", "mongo"), files=files)
    container.wait_for(READY, 2)
    shell = [container.execute("which", "mongosh"), "--username", "mongo", "--password", "mongo", "--quiet"]
    for name in scripts:
        container.execute(*shell, "--eval", f"load('{name}')")
    check_service(container, "mongo:mongo")
    assert container.log().count(READY) == 2


def test_compose_health_checks(start):
    container = start("--replSet", "rs0", "--bind_ip_all", "--port", "27017")
    container.wait_for(READY)
    members = "[{_id:0,host:'host.docker.internal:27017'}]"
    initiate = f"try {{ rs.status() }} catch (err) {{ rs.initiate({{_id:'rs0',members:{members}}}) }}"
    for check in [
        "mongosh --eval 'db.runCommand({ ping: 1 })'",
        "mongosh --eval 'db.adminCommand(\"ping\")'",
        "echo 'db.runCommand(\"ping\").ok' | mongosh localhost:27017/test --quiet",
        "mongo --port 27017 --eval 'db.serverStatus()'",
        *[f'echo "{initiate}" | mongosh --port 27017 --quiet'] * 2,
    ]:
        container.execute("sh", "-c", check)
    assert not container.passes(["CMD-SHELL", "mongosh --port 27018 --eval 'db.runCommand({ ping: 1 })'"])
    check_service(container)


def test_compose_recipe(start):
    pages = recipes.read()
    to_json = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"
    service = json.loads(run(yaml_reader(), "-c", to_json, stdin=pages["compose.yaml"]))["services"]["mongo"]
    assert service["volumes"] == ["./seed:/tmp/seed:ro"]
    seed = {f"/tmp/{name}": (text, 0o644) for name, text in pages.items() if name.startswith("seed/")}
    container = start(*service["command"], env=service["environment"], files=seed)
    container.wait_until_healthy()
    assert container.python("print(client.shop.orders.count_documents({}))", "root:example") == "2"


def test_initialization_happens_once(start):
    password = 'it\'s "$(odd)" \\'
    files = {
        "/tmp/password": (f"{password}\n", 0o644),
        f"{INIT}/1.js": ("db.steps.insertOne({by: 'js'})", 0o644),
        f"{INIT}/2.sh": ("""pulkdb-health || "${mongo[@]}" shop --eval 'db.steps.insertOne({by: "sh"})'""", 0o644),
        f"{INIT}/notes.txt": ("not a script", 0o644),
    }
    env = root("ada", "") | {"MONGO_INITDB_ROOT_PASSWORD_FILE": "/tmp/password", "MONGO_INITDB_DATABASE": "shop"}
    for initializes in [True, False]:
        container = start(env=env, files=files)
        container.wait_until_healthy()
        steps = "db.getSiblingDB('shop').steps.find().toArray().map(step => step.by).join()"
        assert container.execute("mongosh", "-u", "ada", "-p", password, "--eval", steps) == "js,sh"
        assert ("MongoDB init process complete; ready for start up." in container.log()) == initializes
        assert "odd" not in container.log()
        assert container.stop() == 0


def test_configuration_file(start):
    config = "net: {port: 27099, bindIp: 127.0.0.1}\nstorage: {engine: inMemory}\nsecurity: {authorization: enabled}\n"
    container = start("--config", "/tmp/mongod.conf", env=root("a", "b"), files={"/tmp/mongod.conf": (config, 0o644)})
    container.wait_until_healthy()
    assert container.execute("mongosh", "--port", "27099", "-u", "a", "-p", "b", "--eval", "db.c.findOne()") == "null"
    assert not container.passes(["CMD", "mongosh", "--host", ADDRESS, "--port", "27099", "--eval", "1"])
    assert not container.path("/data/db/pulkdb.format").exists()


def test_refusals(start):
    broken = {f"{INIT}/1.js": ("throw new Error('bad fixture')", 0o644)}
    for options, message in [
        ({"env": root("ada", "")}, "set both MONGO_INITDB_ROOT_USERNAME and MONGO_INITDB_ROOT_PASSWORD"),
        ({"files": broken}, "bad fixture"),
        ({}, "an earlier initialization did not finish"),
    ]:
        container = start(**options)
        assert container.process.wait(60) == 1
        assert message in container.log()
