"""mongosh's everyday helpers, and the commands that Compass sends."""

import json
import re

import pytest
from support import mongosh

INSTALLS = [mongosh.install]

# Each expression, and what it gives.
HELPERS = {
    "db.version().split('.')[0]": "8",
    "db.getCollectionNames()": ["orders"],
    "Number(db.stats().objects)": 100,
    "db.orders.stats().count": 100,
    "db.orders.stats().nindexes": 2,
    "db.orders.totalIndexSize() > 0": True,
    "db.orders.getIndexes().map(index => index.name)": ["_id_", "user_1"],
    "db.orders.estimatedDocumentCount()": 100,
    "db.orders.find({user: 3}).explain().queryPlanner.winningPlan.inputStage.indexName": "user_1",
    "db.orders.explain('executionStats').aggregate([{$match: {user: 3}}]).executionStats.nReturned": 10,
    "db.orders.validate().valid": True,
    "db.currentOp().inprog.length > 0": True,
    "db.serverStatus().connections.current > 0": True,
    "db.hostInfo().system.numCores > 0": True,
    "db.getUsers().users": [],
    "rs.status().members.map(member => member.stateStr)": ["PRIMARY"],
    "rs.conf()._id": "rs",
    "db.hello().isWritablePrimary": True,
}


@pytest.fixture(scope="module")
def server(start_server):
    server = start_server(replica_set=True)
    with server.client() as client:
        client.shop.orders.insert_many({"_id": n, "user": n % 10} for n in range(100))
        client.shop.orders.create_index("user")
        # Statistics of storage are only current after a checkpoint.
        client.admin.command("fsync")
    return server


def test_helpers(server):
    script = "\n".join(f"print(JSON.stringify({expression}));" for expression in HELPERS)
    answers = map(json.loads, mongosh.run(f"{server.uri}/shop", "--eval", script).splitlines())
    assert dict(zip(HELPERS, answers, strict=True)) == HELPERS


def test_prompt(server):
    output = mongosh.run(server.uri, stdin="show dbs\nuse shop\nshow collections\ndb.orders.find()\nit\n")
    assert re.search(r"(^|> )shop +[\d.]+ \w*B$", output, re.MULTILINE)
    assert "> orders\n" in output
    assert "{ _id: 39, user: 9 }" in output
    assert "Error" not in output


def test_compass(server):
    with server.client() as client:
        admin, shop = client.admin, client.shop
        assert admin.command("buildInfo")["versionArray"][0] == 8
        assert {"system", "os"} <= admin.command("hostInfo").keys()
        status = admin.command("connectionStatus", showPrivileges=True)
        assert status["authInfo"]["authenticatedUserPrivileges"] == []
        assert admin.command("getParameter", featureCompatibilityVersion=1)["featureCompatibilityVersion"]["version"]
        assert "argv" in admin.command("getCmdLineOpts")
        assert list(admin.atlascli.aggregate([{"$match": {"managedClusterType": "atlasCliLocalDevCluster"}}])) == []

        assert "shop" in client.list_database_names()
        assert shop.command("dbStats")["collections"] == 1
        (statistics,) = shop.orders.aggregate([{"$collStats": {"storageStats": {}}}])
        assert statistics["storageStats"]["count"] == 100
        assert statistics["storageStats"]["indexSizes"].keys() == {"_id_", "user_1"}
        assert {index["name"] for index in shop.orders.aggregate([{"$indexStats": {}}])} == {"_id_", "user_1"}
        assert len(list(shop.orders.aggregate([{"$sample": {"size": 10}}], allowDiskUse=True, maxTimeMS=60000))) == 10

        operations = {"$currentOp": {"allUsers": True, "idleConnections": False, "truncateOps": False}}
        assert any("aggregate" in operation.get("command", {}) for operation in admin.aggregate([operations]))
        assert admin.command("top")["totals"]["shop.orders"]["total"]["count"] > 0
        assert {"opcounters", "network", "connections", "mem", "globalLock"} <= admin.command("serverStatus").keys()
        with client.start_session() as session:
            shop.orders.find_one(session=session)
            assert admin.command("killSessions", [session.session_id])["ok"] == 1
