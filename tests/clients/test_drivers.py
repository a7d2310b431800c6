"""One short program for each driver, on a plain URI. Each prints the name of every step that held."""

import os
import sys

import pytest
from support import PROGRAMS, cargo, install
from support.process import run
from support.server import is_pulkdb

BASICS = ["crud", "bulk", "gridfs"]
EVERYTHING = [*BASICS, "transaction", "change stream"]


def debian_drivers():
    go = ["golang-go", "golang-mongodb-mongo-driver-dev", "golang-gopkg-mgo.v2-dev"]
    install.debian(*go, "ruby-mongo", "libmongodb-java", "default-jdk-headless")


def go_program(name):
    debian_drivers()
    program = install.CACHE / "go" / name
    env = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": install.CACHE / "go/cache"}
    with install.locked("go"):
        run("go", "build", "-o", program, PROGRAMS / f"{name}.go", PROGRAMS / "checks.go", env=env)
    return program


def rust_build():
    return cargo.build("--locked", "--target-dir", install.CACHE / "rust", cwd=PROGRAMS / "rust")


INSTALLS = [install.node_modules, debian_drivers, rust_build]


def test_pymongo(server):
    assert run(sys.executable, PROGRAMS / "driver.py", server.uri).splitlines() == EVERYTHING


@pytest.mark.parametrize("program", ["node", "mongoose"])
def test_javascript(server, program):
    output = run(install.node(), PROGRAMS / f"{program}.js", server.uri, env={"NODE_PATH": install.node_modules()})
    assert output.splitlines() == EVERYTHING


def test_rust(server):
    assert run(rust_build().program, server.uri).splitlines() == EVERYTHING


def test_go(server):
    assert run(go_program("driver"), server.uri).splitlines() == EVERYTHING


def test_ruby(server):
    debian_drivers()
    assert run("ruby", "-W0", PROGRAMS / "driver.rb", server.uri).splitlines() == [*BASICS, "change stream"]


def test_java(server):
    debian_drivers()
    jars = [f"/usr/share/java/{name}.jar" for name in ["bson", "mongodb-driver-core", "mongodb-driver"]]
    output = run("java", "--class-path", os.pathsep.join(jars), PROGRAMS / "Driver.java", server.uri)
    assert output.splitlines() == [*BASICS, "change stream"]


def test_mgo(binary, server):
    program = go_program("mgo")
    if not is_pulkdb(binary):
        pytest.skip("mgo cannot connect to mongod 8")
    assert run(program, server.uri).splitlines() == ["crud", "bulk", "paging", "cursors"]
