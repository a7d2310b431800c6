"""The short program for PyMongo."""

import sys
from typing import Any

from gridfs import GridFSBucket
from pymongo import MongoClient
from pymongo.client_session import ClientSession

client: MongoClient[dict[str, Any]] = MongoClient(sys.argv[1])
db = client.pymongo

db.people.insert_one({"_id": 1, "name": "Ada", "visits": 1})
assert db.people.update_one({"name": "Ada"}, {"$inc": {"visits": 1}}).modified_count == 1
assert db.people.find_one(1) == {"_id": 1, "name": "Ada", "visits": 2}
assert db.people.delete_one({"_id": 1}).deleted_count == 1
print("crud")

db.rows.insert_many({"n": n} for n in range(1000))
assert [row["n"] for row in db.rows.find().sort("n")] == list(range(1000))
print("bulk")

bucket, content = GridFSBucket(db), bytes(range(256)) * 3000
assert bucket.open_download_stream(bucket.upload_from_stream("photo", content)).read() == content
print("gridfs")


def transfer(session: ClientSession) -> None:
    db.accounts.update_one({"_id": "a"}, {"$inc": {"balance": -30}}, session=session)
    db.accounts.update_one({"_id": "b"}, {"$inc": {"balance": 30}}, session=session)
    assert db.accounts.count_documents({"balance": 100}) == 2


db.accounts.insert_many([{"_id": "a", "balance": 100}, {"_id": "b", "balance": 100}])
with client.start_session() as session:
    session.with_transaction(transfer)
assert [account["balance"] for account in db.accounts.find().sort("_id")] == [70, 130]
print("transaction")

with db.people.watch() as stream:
    db.people.insert_one({"_id": 2, "name": "Grace"})
    assert next(stream)["fullDocument"] == {"_id": 2, "name": "Grace"}
print("change stream")
