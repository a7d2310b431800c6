// The short program for the Node driver.
const assert = require("node:assert/strict");
const { MongoClient } = require("mongodb");
const { checkGridFS } = require("./gridfs.js");

/** @param {string} uri */
async function main(uri) {
  await using client = new MongoClient(uri);
  const db = client.db("node");
  const people = db.collection("people");

  await people.insertOne({ _id: 1, name: "Ada", visits: 1 });
  assert.equal((await people.updateOne({ name: "Ada" }, { $inc: { visits: 1 } })).modifiedCount, 1);
  assert.deepEqual(await people.findOne({ _id: 1 }), { _id: 1, name: "Ada", visits: 2 });
  assert.equal((await people.deleteOne({ _id: 1 })).deletedCount, 1);
  console.log("crud");

  const rows = Array.from({ length: 1000 }, (_, _id) => ({ _id }));
  await db.collection("rows").insertMany(rows);
  assert.deepEqual(await db.collection("rows").find().sort({ _id: 1 }).toArray(), rows);
  console.log("bulk");

  await checkGridFS(require("mongodb"), db);

  const accounts = db.collection("accounts");
  await accounts.insertMany(["a", "b"].map((_id) => ({ _id, balance: 100 })));
  await client.withSession((session) =>
    session.withTransaction(async () => {
      await accounts.updateOne({ _id: "a" }, { $inc: { balance: -30 } }, { session });
      await accounts.updateOne({ _id: "b" }, { $inc: { balance: 30 } }, { session });
      assert.equal(await accounts.countDocuments({ balance: 100 }), 2);
    }),
  );
  assert.deepEqual(await accounts.distinct("balance"), [70, 130]);
  console.log("transaction");

  await using stream = people.watch([], { maxAwaitTimeMS: 50 });
  // The driver opens a stream on its first read.
  assert.equal(await stream.tryNext(), null);
  await people.insertOne({ _id: 2, name: "Grace" });
  assert.deepEqual((await stream.next()).fullDocument, { _id: 2, name: "Grace" });
  console.log("change stream");
}

main(process.argv[2]);
