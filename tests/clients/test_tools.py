"""MongoDB's database tools: dump and restore, export and import, files, statistics."""

import json
import random
import re
from datetime import datetime

import bson
import pytest
from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from support import install
from support.process import run

INSTALLS = [install.database_tools]


@pytest.fixture(scope="module")
def tool(server):
    return server.tool


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        orders = client.shop.orders
        orders.insert_many(order(n) for n in range(2500))
        orders.create_index([("user", 1), ("at", -1)])
        orders.create_index("receipt", unique=True, name="one_receipt")
        orders.create_index("items.name", sparse=True)
        orders.create_index("total", partialFilterExpression={"user": {"$gt": 5}})
        client.shop.create_collection("empty")
        yield client


def order(n):
    return {
        "_id": n,
        "user": Int64(n % 17),
        "at": datetime(2025, 1, 1 + n % 28),
        "receipt": ObjectId(),
        "total": Decimal128(f"{n}.50"),
        "items": [{"name": "قهوة", "price": n / 4}, {"name": "乌龙茶", "note": None}],
        "rare": [Binary(b"\x00\xff", 128), Regex("^a", "i"), Timestamp(n, 1), MinKey(), MaxKey(), True],
    }


def documents(collection):
    return [bson.encode(document) for document in collection.find().sort("_id")]


@pytest.mark.parametrize("layout", ["directory", "archive"])
def test_dump_and_restore(client, tool, tmp_path, layout):
    path = tmp_path / "dump"
    archive = [f"--archive={path}", "--gzip"]
    tool("mongodump", "--db=shop", *(archive if layout == "archive" else [f"--out={path}"]))
    renaming = ["--nsFrom=shop.*", f"--nsTo={layout}.*"]
    tool("mongorestore", *renaming, *(archive if layout == "archive" else [f"--dir={path}"]))

    restored = client[layout]
    assert sorted(restored.list_collection_names()) == ["empty", "orders"]
    assert documents(restored.orders) == documents(client.shop.orders)
    assert len(restored.orders.index_information()) == 5
    assert restored.orders.index_information() == client.shop.orders.index_information()


def test_dump_and_restore_a_time_series_under_auth(start_server, tmp_path):
    server = start_server("--auth")
    with server.client() as client:
        client.admin.command("createUser", "root", pwd="secret", roles=["root"])
    with server.client(username="root", password="secret") as client:
        for role in ["backup", "restore"]:
            client.admin.command("createUser", role, pwd="secret", roles=[role])
        visit = {"at": datetime(2025, 3, 1), "_id": 1}
        client.site.create_collection("visits", timeseries={"timeField": "at"}).insert_one(visit)
        options = [f"--uri={server.uri}/?authSource=admin", "--password=secret", f"--archive={tmp_path / 'dump'}"]
        run(install.database_tools() / "mongodump", *options, "--username=backup", "--db=site")
        client.drop_database("site")
        run(install.database_tools() / "mongorestore", *options, "--username=restore")
        assert list(client.site.visits.find()) == [visit]


def test_export_and_import_json(client, tool, tmp_path):
    path = tmp_path / "orders.json"
    tool("mongoexport", "--db=shop", "--collection=orders", "--jsonFormat=canonical", f"--out={path}")
    for mode in ["--drop", "--mode=upsert"]:
        tool("mongoimport", "--db=imported", "--collection=orders", mode, f"--file={path}")
        assert documents(client.imported.orders) == documents(client.shop.orders)


def test_import_and_export_csv(client, tool, tmp_path):
    menu = "name,price\n乌龙茶,4.25\nقهوة,3\n"
    (tmp_path / "menu.csv").write_text(menu, encoding="utf-8")
    collection = ["--db=imported", "--collection=menu", "--type=csv"]
    tool("mongoimport", *collection, "--headerline", f"--file={tmp_path / 'menu.csv'}")
    assert tool("mongoexport", *collection, "--fields=name,price", "--sort={price: -1}") == menu


def test_mongofiles(tool, tmp_path):
    content = random.Random(1).randbytes(700_000)
    (tmp_path / "in").write_bytes(content)
    tool("mongofiles", "--db=files", f"--local={tmp_path / 'in'}", "put", "photo")
    assert tool("mongofiles", "--db=files", "list").split() == ["photo", "700000"]
    tool("mongofiles", "--db=files", f"--local={tmp_path / 'out'}", "get", "photo")
    assert (tmp_path / "out").read_bytes() == content
    tool("mongofiles", "--db=files", "delete", "photo")
    assert tool("mongofiles", "--db=files", "list") == ""


def test_mongostat(client, tool):
    (row,) = json.loads(tool("mongostat", "--rowcount=1", "--json")).values()
    assert int(row["conn"]) >= 2
    assert re.fullmatch(r"[\d.]+[MG]", row["res"])


def test_mongotop(start_server):
    # mongotop refuses whatever answers as a router does.
    server = start_server(replica_set=True)
    with server.client() as client:
        client.shop.orders.insert_one({})
    output = server.tool("mongotop", "--rowcount=1", "--json")
    assert "shop.orders" in json.loads(output)["totals"]
