// Starts a server through mongodb-memory-server, in the mode that the argument names.
const assert = require("node:assert/strict");
const { MongoClient } = require("mongodb");
const { MongoMemoryReplSet, MongoMemoryServer } = require("mongodb-memory-server-core");

/** @param {string} mode */
async function main(mode) {
  const isSet = mode.startsWith("replica-set");
  const auth = { enable: mode.endsWith("auth"), customRootName: "ada", customRootPwd: "secret" };
  const server = await (isSet ? MongoMemoryReplSet.create({ replSet: { auth } }) : MongoMemoryServer.create({ auth }));
  const login = auth.enable ? { auth: { username: "ada", password: "secret" } } : {};
  try {
    await using client = new MongoClient(server.getUri(), login);
    await using stranger = new MongoClient(server.getUri());
    const orders = client.db("shop").collection("orders");
    await orders.insertOne({ _id: 1 });
    assert.deepEqual(await orders.findOne(), { _id: 1 });
    console.log("query");
    if (isSet) {
      await client.withSession((session) => session.withTransaction(() => orders.deleteMany({}, { session })));
      assert.equal(await orders.countDocuments(), 0);
      console.log("transaction");
    }
    if (auth.enable) {
      await assert.rejects(stranger.db("shop").collection("orders").findOne(), { code: 13 });
      console.log("stranger refused");
    }
  } finally {
    assert.equal(await server.stop(), true);
  }
  console.log("stopped");
}

main(process.argv[2]);
