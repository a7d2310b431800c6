"""A café's first program, through PyMongo and through mongosh, with a restart in the middle."""

from datetime import datetime, timedelta

from bson import Int64
from support import PROGRAMS, mongosh

INSTALLS = [mongosh.install]
OPENING = datetime(2025, 3, 1, 8)
ITEMS = [{"name": "قهوة عربية", "price": 3.5, "quantity": 2}, {"name": "乌龙茶", "price": 4.25, "quantity": 1}]


def take_orders(cafe):
    cafe.orders.insert_one({"_id": 0, "user_id": 99, "status": "new", "items": ITEMS, "revision": 1})
    assert list(cafe.orders.find({"status": "new"}, {"items": 1})) == [{"_id": 0, "items": ITEMS}]
    result = cafe.orders.update_one({"_id": 0}, {"$set": {"status": "paid"}, "$inc": {"revision": 1}})
    assert (result.matched_count, result.modified_count) == (1, 1)

    cafe.orders.create_index([("user_id", 1), ("created_at", -1)])
    cafe.orders.insert_many(
        {"_id": n, "user_id": n % 10, "status": "served", "created_at": OPENING + timedelta(minutes=n)}
        for n in range(1, 201)
    )
    cafe.numbers.insert_many([{"_id": "double", "n": 5.0}, {"_id": "long", "n": Int64(5)}, {"_id": "six", "n": 6}])


def check_orders(cafe):
    assert cafe.orders.find_one(0) == {"_id": 0, "user_id": 99, "status": "paid", "items": ITEMS, "revision": 2}
    assert cafe.orders.count_documents({"items.name": "乌龙茶"}) == 1
    total = [
        {"$match": {"_id": 0}},
        {"$unwind": "$items"},
        {"$group": {"_id": "$_id", "total": {"$sum": {"$multiply": ["$items.price", "$items.quantity"]}}}},
    ]
    assert list(cafe.orders.aggregate(total)) == [{"_id": 0, "total": 11.25}]

    last_five = cafe.orders.find({"user_id": 3}).sort("created_at", -1).limit(5)
    assert last_five.explain()["executionStats"]["totalDocsExamined"] == 5
    assert [order["_id"] for order in last_five] == [193, 183, 173, 163, 153]

    for condition, expected in [(5, ["double", "long"]), ({"$type": 1}, ["double"]), ({"$type": 18}, ["long"])]:
        assert [number["_id"] for number in cafe.numbers.find({"n": condition})] == expected


def test_pymongo(start_server):
    server = start_server()
    with server.client() as client:
        take_orders(client.cafe)
        check_orders(client.cafe)
    server.restart()
    with server.client() as client:
        check_orders(client.cafe)


def test_mongosh(start_server):
    server = start_server()
    program = [f"{server.uri}/cafe", "--file", PROGRAMS / "cafe.js"]
    assert mongosh.run(*program) == "took orders\nchecked orders\n"
    server.restart()
    assert mongosh.run(*program) == "checked orders\n"
