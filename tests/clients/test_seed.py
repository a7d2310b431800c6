"""`--seed` on what the real mongodump and mongoexport write."""

from datetime import datetime

import pytest
from bson import Binary, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp
from bson.raw_bson import RawBSONDocument
from support import install, recipes
from support.process import run
from support.server import is_pulkdb

INSTALLS = [install.database_tools]
VALUES = [Int64(1), 0.1, Decimal128("1.10"), datetime(1960, 1, 1), Binary(b"\0", 128), Regex("a", "i"), MinKey(), "茶"]


@pytest.fixture(scope="module")
def origin(binary, start_server):
    if not is_pulkdb(binary):
        pytest.skip("mongod has no --seed")
    server = start_server()
    with server.client() as client:
        shop = client.shop
        shop.orders.insert_many({"_id": -n, "value": VALUES[n % len(VALUES)], "note": "tea"} for n in range(2500))
        shop.orders.insert_one({"_id": ObjectId(), "at": Timestamp(1, 0)})
        shop.orders.create_index([("note", "text")])
        shop.orders.create_index("code", unique=True, partialFilterExpression={"code": {"$gt": 0}})
        shop.command("collMod", "orders", validator={"newer": {"$exists": True}})
        shop.create_collection("a/b é+%", capped=True, size=4096, collation={"locale": "fr"})
        shop.create_collection("clustered", clusteredIndex={"key": {"_id": 1}, "unique": True})
        shop.create_collection("cheap", viewOn="orders", pipeline=[{"$match": {"value": 0.1}}])
        shop.create_collection("readings", timeseries={"timeField": "at", "metaField": "sensor"})
        shop.readings.insert_many({"at": datetime(2025, 3, 1, 8, n), "sensor": 1, "_id": n} for n in range(5))
        shop["long" * 61].insert_one({"_id": 1})
        client.admin.command("createUser", "ada", pwd="secret", roles=["root"])
    return server


def documents(collection):
    raw = collection.with_options(collection.codec_options.with_options(document_class=RawBSONDocument))
    return [document.raw for document in raw.find()]


def contents(client):
    described = {}
    for listed in client.shop.list_collections(filter={"name": {"$regex": "^(?!system[.])"}}):
        collection = client.shop[listed["name"]]
        indexes = listed["type"] == "view" or collection.index_information()
        described[listed["name"]] = (listed["options"], indexes, documents(collection))
    return described


@pytest.mark.parametrize(("options", "part"), [([], ""), (["--gzip"], ""), ([], "shop")])
def test_dump(origin, start_server, tmp_path, options, part):
    origin.tool("mongodump", f"--out={tmp_path}", *options)
    # Only the whole dump has the users.
    flags, login = ([], {}) if part else (["--auth"], {"username": "ada", "password": "secret"})
    seeded = start_server("--seed", str(tmp_path / part), *flags, replica_set=bool(part))
    with origin.client() as expected, seeded.client(**login) as actual:
        assert contents(actual) == contents(expected)


@pytest.mark.parametrize("options", [[], ["--jsonArray", "--pretty"]])
def test_export(origin, start_server, tmp_path, options):
    path = tmp_path / "shop.orders.json"
    origin.tool("mongoexport", "--db=shop", "--collection=orders", "--jsonFormat=canonical", f"--out={path}", *options)
    with origin.client() as expected, start_server("--seed", str(path)).client() as actual:
        assert documents(actual.shop.orders) == documents(expected.shop.orders)


@pytest.mark.usefixtures("origin")
def test_snapshot_recipe(binary, start_server, tmp_path):
    recipes.write(tmp_path, "snapshots.js")
    server = start_server("--seed", str(tmp_path / "seed"))
    assert run(binary, "shell", f"{server.uri}/shop", tmp_path / "snapshots.js").split() == ["0", "2", "clean", "2"]
