// everyday.out is what mongosh prints for this script against a mongod replica set.

const attempt = (work) => {
  try {
    print(work());
  } catch (error) {
    print(error.name, error.code || "without a code");
  }
};

db = db.getSiblingDB("cafe");
db.dropDatabase();
const { menu } = db;

print({ id: ObjectId("65000000aaaaaaaaaaaaaaaa"), long: NumberLong("9007199254740993"), price: NumberDecimal("2.50"), "a-b": "it's" });
print([UUID("00112233-4455-6677-8899-aabbccddeeff"), BinData(0, "dGVh"), Timestamp(1, 2), MinKey(), /a/i, ISODate("2025-03-01")]);
print([Timestamp(1700000000.9, 1), ISODate(new Date(5)), new ISODate(5), ISODate("2025-03-01T08:00:00.999999Z")]);
print(ObjectId("65000000aaaaaaaaaaaaaaaa").equals("65000000AAAAAAAAAAAAAAAA"), NumberLong("5").equals("5"), NumberLong("5").equals("6"));
printjson({ a: [1, { b: null }], empty: {} });
print(EJSON.stringify({ n: 1, x: 1.5, at: new Date(0), id: ObjectId("65000000aaaaaaaaaaaaaaaa") }, null, 0, { relaxed: false }));
print(EJSON.parse('{"at": {"$date": "2025-03-01T00:00:00Z"}, "n": {"$numberDecimal": "1.0"}}'));

print(db.createCollection("menu", { validator: { price: { $gt: 0 } } }));
print(menu.createIndex({ name: 1, price: -1 }, { unique: true }));
print(menu.insertOne({ _id: 1, name: "tea", price: 2, whole: Double(2), big: 2 ** 40 }));
print(menu.insertMany([{ _id: 2, name: "bun", price: 1.5 }, { _id: 3, name: "jam", price: 4 }]));
attempt(() => menu.insertOne({ name: "tea", price: 2 }));
attempt(() => menu.insertMany([{ price: 0 }]));
attempt(() => menu.updateOne({}, { price: 1 }));
attempt(() => db.runCommand({ brew: 1 }));
print(menu.findOne({ _id: 1 }, { _id: 0, types: [{ $type: "$price" }, { $type: "$whole" }, { $type: "$big" }] }));

print(menu.updateMany({ price: { $lt: 3 } }, { $inc: { price: 1 } }));
print(menu.replaceOne({ _id: 4 }, { name: "pie", price: 5 }, { upsert: true }));
print(menu.findOneAndUpdate({ _id: 4 }, { $set: { hot: true } }, { returnDocument: "after", projection: { hot: 1 } }));
print(menu.bulkWrite([{ insertOne: { document: { _id: 5, price: 1 } } }, { deleteMany: { filter: { _id: { $gt: 3 } } } }]));
print(menu.find({}, { name: 1 }).sort({ price: -1 }).skip(1).limit(5).batchSize(1).toArray());
print(menu.find().map(({ name }) => name).toArray(), menu.countDocuments({ price: 3 }), menu.distinct("name"), menu.findOne({ _id: 9 }));
print(menu.aggregate([{ $group: { _id: null, total: { $sum: "$price" } } }]).toArray());
menu.aggregate([{ $limit: 1 }, { $out: "menu.old" }]);
print(db.menu.old.estimatedDocumentCount(), db.getCollectionNames().sort(), menu.getIndexes().map(({ name }) => name));

const session = db.getMongo().startSession();
session.startTransaction();
session.getDatabase("cafe").menu.deleteMany({});
session.abortTransaction();
session.withTransaction(() => session.getDatabase("cafe").menu.deleteOne({ _id: 1 }));
session.endSession();
print(menu.countDocuments());

db.createUser({ user: "cook", pwd: "pepper", roles: ["readWrite"] });
db.grantRolesToUser("cook", ["dbAdmin"]);
print(db.getUser("cook").roles.map(({ role }) => role).sort(), db.getUser("nobody"));
db.dropUser("cook");
print(menu.drop(), rs.status().myState, rs.conf().members.length, db.dropDatabase());
