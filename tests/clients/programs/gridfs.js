// The GridFS step of node.js and mongoose.js: Mongoose leaves GridFS to the driver that it bundles.
const assert = require("node:assert/strict");
const { Readable } = require("node:stream");
const { buffer } = require("node:stream/consumers");
const { pipeline } = require("node:stream/promises");

/**
 * @param {typeof import("mongodb")} driver
 * @param {import("mongodb").Db} db
 */
exports.checkGridFS = async function (driver, db) {
  const bucket = new driver.GridFSBucket(db);
  const content = Buffer.alloc(700000, "photo");
  await pipeline(Readable.from([content]), bucket.openUploadStream("photo"));
  assert.deepEqual(await buffer(bucket.openDownloadStreamByName("photo")), content);
  console.log("gridfs");
};
