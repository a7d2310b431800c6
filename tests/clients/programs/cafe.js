// The café program for mongosh. It takes orders on its first run, and checks them on every run.
/* global db, print, Double, Long */
const assert = require("node:assert");

const items = [
  { name: "قهوة عربية", price: 3.5, quantity: 2 },
  { name: "乌龙茶", price: 4.25, quantity: 1 },
];

/**
 * Compares as JSON, because the shell's objects belong to another realm than this script's.
 * @param {unknown} actual
 * @param {unknown} expected
 */
function same(actual, expected) {
  assert.strictEqual(JSON.stringify(actual), JSON.stringify(expected));
}

function takeOrders() {
  db.orders.insertOne({ _id: 0, user_id: 99, status: "new", items, revision: 1 });
  same(db.orders.find({ status: "new" }, { items: 1 }).toArray(), [{ _id: 0, items }]);
  same(db.orders.updateOne({ _id: 0 }, { $set: { status: "paid" }, $inc: { revision: 1 } }).modifiedCount, 1);

  db.orders.createIndex({ user_id: 1, created_at: -1 });
  const orders = [];
  for (let n = 1; n <= 200; n++) {
    orders.push({ _id: n, user_id: n % 10, status: "served", created_at: new Date(Date.UTC(2025, 2, 1, 8, n)) });
  }
  db.orders.insertMany(orders);
  db.numbers.insertMany([
    { _id: "double", n: Double(5) },
    { _id: "long", n: Long(5) },
    { _id: "six", n: 6 },
  ]);
  print("took orders");
}

function checkOrders() {
  same(db.orders.findOne({ _id: 0 }), { _id: 0, user_id: 99, status: "paid", items, revision: 2 });
  const total = db.orders.aggregate([
    { $match: { _id: 0 } },
    { $unwind: "$items" },
    { $group: { _id: "$_id", total: { $sum: { $multiply: ["$items.price", "$items.quantity"] } } } },
  ]);
  same(total.toArray(), [{ _id: 0, total: 11.25 }]);

  const lastFive = () => db.orders.find({ user_id: 3 }).sort({ created_at: -1 }).limit(5);
  same(lastFive().explain("executionStats").executionStats.totalDocsExamined, 5);
  same(lastFive().map((order) => order._id).toArray(), [193, 183, 173, 163, 153]);

  same(db.numbers.distinct("_id", { n: 5 }), ["double", "long"]);
  same(db.numbers.distinct("_id", { n: { $type: 1 } }), ["double"]);
  same(db.numbers.distinct("_id", { n: { $type: 18 } }), ["long"]);
  print("checked orders");
}

if (db.orders.countDocuments() === 0) takeOrders();
checkOrders();
