// The short program for Mongoose.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const mongoose = require("mongoose");
const { checkGridFS } = require("./gridfs.js");

const Person = mongoose.model("Person", new mongoose.Schema({ name: { type: String, unique: true }, visits: Number }));
const Account = mongoose.model(
  "Account",
  new mongoose.Schema({ owner: { type: mongoose.ObjectId, ref: "Person" }, balance: Number }),
);

/** @param {string} uri */
async function main(uri) {
  await mongoose.connect(uri, { dbName: "mongoose" });
  await Promise.all([Person.init(), Account.init()]);

  const ada = await Person.create({ name: "Ada", visits: 1 });
  await assert.rejects(Person.create({ name: "Ada" }), { code: 11000, keyValue: { name: "Ada" } });
  ada.visits += 1;
  await ada.save();
  assert.equal((await Person.findById(ada._id)).visits, 2);
  assert.equal((await Person.deleteOne({ name: "Ada" })).deletedCount, 1);
  console.log("crud");

  const people = await Person.insertMany(Array.from({ length: 1000 }, (_, n) => ({ name: `person ${n}` })));
  assert.equal((await Person.find().lean()).length, 1000);
  console.log("bulk");

  await checkGridFS(mongoose.mongo, mongoose.connection.db);

  const [from, to] = await Account.insertMany(people.slice(0, 2).map((owner) => ({ owner, balance: 100 })));
  await mongoose.connection.transaction(async (session) => {
    await from.updateOne({ $inc: { balance: -30 } }, { session });
    await to.updateOne({ $inc: { balance: 30 } }, { session });
    assert.equal(await Account.countDocuments({ balance: 100 }), 2);
  });
  const accounts = await Account.find().sort("balance").populate("owner");
  assert.deepEqual(
    accounts.map(({ owner, balance }) => `${owner.name}: ${balance}`),
    ["person 0: 70", "person 1: 130"],
  );
  console.log("transaction");

  const stream = Person.watch();
  const change = once(stream, "change");
  await once(stream, "resumeTokenChanged");
  await Person.create({ name: "Grace" });
  assert.equal((await change)[0].fullDocument.name, "Grace");
  await stream.close();
  console.log("change stream");
}

main(process.argv[2]).finally(() => mongoose.disconnect());
