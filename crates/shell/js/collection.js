// `db.COLLECTION`.

/** Keeps a write command well under the server's limits of 16 MiB and 100,000 statements. */
const BATCH = { bytes: 8 << 20, statements: 50_000 };

/** @type {(name: string, message: string, fields?: Doc) => Error} */
const driverError = (name, message, fields) => Object.assign(new Error(message), fields, { name });

/** @type {(update: any) => boolean} */
const hasOperators = (update) => Array.isArray(update) || Object.keys(update ?? {})[0]?.startsWith("$");

/** @type {(update: any) => any} */
const operators = (update) => {
  if (hasOperators(update)) return update;
  throw driverError("MongoInvalidArgumentError", "Update document requires atomic operators");
};

/** @type {(document: any) => Doc} */
const replacement = (document) => {
  if (!hasOperators(document)) return document;
  throw driverError("MongoInvalidArgumentError", "Replacement document must not contain atomic operators");
};

/** @type {(filter: unknown) => unknown} */
const required = (filter) => {
  if (filter === undefined) throw driverError("MongoshInvalidInputError", "Missing required argument at position 0");
  return filter;
};

/** @type {(operation: Doc, u: unknown, multi: boolean) => [string, Doc]} */
const updateStatement = ({ filter, upsert, arrayFilters, collation, hint, sort }, u, multi) => [
  "update",
  given({ q: required(filter), u, multi, upsert, arrayFilters, collation, hint, sort }),
];

/** @type {(operation: Doc, limit: number) => [string, Doc]} */
const deleteStatement = ({ filter, collation, hint }, limit) => ["delete", given({ q: required(filter), limit, collation, hint })];

/** @type {Record<string, (operation: Doc) => [string, Doc]>} The command and the statement for each kind of write. */
const statements = {
  insertOne: ({ document }) => {
    if (typeof document !== "object" || !document || Array.isArray(document)) {
      throw driverError("MongoshInvalidInputError", "a document to insert must be an object");
    }
    return ["insert", { ...document, _id: document._id ?? ObjectId() }];
  },
  updateOne: (operation) => updateStatement(operation, operators(operation.update), false),
  updateMany: (operation) => updateStatement(operation, operators(operation.update), true),
  replaceOne: (operation) => updateStatement(operation, replacement(operation.replacement), false),
  deleteOne: (operation) => deleteStatement(operation, 1),
  deleteMany: (operation) => deleteStatement(operation, 0),
};

/**
 * Groups neighbouring writes that one command can carry.
 * @type {(operations: Doc[]) => { command: string, start: number, items: Doc[], bytes: number }[]}
 */
const batches = (operations) => {
  /** @type {ReturnType<typeof batches>} */
  const all = [];
  operations.forEach((operation, start) => {
    const [kind] = Object.keys(operation);
    if (!Object.hasOwn(statements, kind)) throw driverError("MongoInvalidArgumentError", `unknown kind of write: ${kind}`);
    const [command, item] = statements[kind](operation[kind]);
    const [last, bytes] = [all.at(-1), host.size(item)];
    if (last?.command === command && last.bytes + bytes < BATCH.bytes && last.items.length < BATCH.statements) {
      last.items.push(item);
      last.bytes += bytes;
    } else all.push({ command, start, items: [item], bytes });
  });
  return all;
};

/** @type {(key: Doc) => string} */
const indexName = (key) => Object.entries(key).flat().join("_");

// oxlint-disable-next-line no-unused-vars -- The other files share this scope.
class Collection {
  /**
   * @param {Database} db
   * @param {string} name
   */
  constructor(db, name) {
    this._db = db;
    this._name = name;
    return withCollections(this, (child) => new Collection(db, `${name}.${child}`));
  }

  getName() {
    return this._name;
  }

  getFullName() {
    return `${this._db.getName()}.${this._name}`;
  }

  getDB() {
    return this._db;
  }

  toString() {
    return this.getFullName();
  }

  [PRINTED]() {
    return this.getFullName();
  }

  /** @type {(command: string, options?: Doc) => Doc} */
  runCommand(command, options = {}) {
    return this._db.runCommand({ [command]: this._name, ...given(options) });
  }

  /** @type {(filter?: Doc, projection?: Doc, options?: Doc) => FindCursor} */
  find(filter, projection, options) {
    return new FindCursor(this._db, given({ find: this._name, filter: filter ?? {}, projection: projection ?? undefined, ...options }));
  }

  /** @type {(filter?: Doc, projection?: Doc, options?: Doc) => unknown} */
  findOne(filter, projection, options) {
    return this.find(filter, projection, options).limit(-1).next();
  }

  /** @type {(...pipelineAndOptions: any[]) => Cursor} */
  aggregate(...pipelineAndOptions) {
    return aggregate(this._db, this._name, pipelineAndOptions);
  }

  /** @type {(stages?: Doc[], options?: Doc) => Cursor} */
  watch(stages = [], options = {}) {
    const cursor = this.aggregate([{ $changeStream: options }, ...stages], { batchSize: 0 });
    cursor.tryNext();
    return cursor;
  }

  /** @type {(filter?: Doc, options?: Doc) => number} */
  countDocuments(filter = {}, { skip, limit, ...options } = {}) {
    const stages = [{ $match: filter }, skip && { $skip: skip }, limit && { $limit: limit }, { $count: "n" }];
    return this.aggregate(stages.filter(Boolean), options).toArray()[0]?.n ?? 0;
  }

  /** @type {(query?: Doc, options?: Doc) => number} */
  count(query, options) {
    return this.runCommand("count", { query, ...options }).n;
  }

  /** @type {(options?: Doc) => number} */
  estimatedDocumentCount(options) {
    return this.count(undefined, options);
  }

  /** @type {(key: string, query?: Doc, options?: Doc) => unknown[]} */
  distinct(key, query, options) {
    return this.runCommand("distinct", { key, query, ...options }).values;
  }

  /** @type {(map: Function, reduce: Function, options: Doc | string) => Doc} */
  mapReduce(map, reduce, options) {
    return this.runCommand("mapReduce", { map, reduce, ...(typeof options === "string" ? { out: options } : options) });
  }

  /** @type {(operations: Doc[], options?: Doc) => Doc} */
  bulkWrite(operations, { ordered = true, writeConcern, bypassDocumentValidation, comment, let: variables } = {}) {
    if (!operations.length) throw driverError("MongoInvalidArgumentError", "Invalid BulkOperation, Batch cannot be empty");
    /** @type {Doc} */
    const result = { acknowledged: true, insertedCount: 0, insertedIds: {}, matchedCount: 0, modifiedCount: 0, deletedCount: 0, upsertedCount: 0, upsertedIds: {} };
    const writeErrors = [];
    for (const { command, start, items } of batches(operations)) {
      const field = command === "insert" ? "documents" : `${command}s`;
      const reply = this.runCommand(command, { [field]: items, ordered, writeConcern, bypassDocumentValidation, comment, let: variables });
      const { n, nModified = 0, upserted = [] } = reply;
      if (command === "insert") items.forEach(({ _id }, index) => (result.insertedIds[start + index] = _id));
      for (const { index, _id } of upserted) result.upsertedIds[start + index] = _id;
      result[{ insert: "insertedCount", update: "matchedCount" }[command] ?? "deletedCount"] += n - upserted.length;
      result.modifiedCount += nModified;
      result.upsertedCount += upserted.length;
      for (const error of reply.writeErrors ?? []) writeErrors.push({ ...error, index: start + error.index });
      if (ordered && writeErrors.length) break;
    }
    if (!writeErrors.length) return result;
    throw driverError("MongoBulkWriteError", writeErrors[0].errmsg, { code: writeErrors[0].code, writeErrors, result });
  }

  /** @type {(kind: string, operation: Doc, options?: Doc) => Doc} */
  _write(kind, operation, options) {
    try {
      return this.bulkWrite([{ [kind]: { ...options, ...operation } }], options);
    } catch (/** @type {any} */ error) {
      throw error.writeErrors ? serverError(error.writeErrors[0]) : error;
    }
  }

  /** @type {(kind: string, operation: Doc, options?: Doc) => Doc} */
  _update(kind, operation, options) {
    const { upsertedIds, matchedCount, modifiedCount, upsertedCount } = this._write(kind, operation, options);
    return { acknowledged: true, insertedId: upsertedIds[0] ?? null, matchedCount, modifiedCount, upsertedCount };
  }

  /** @type {(document: Doc, options?: Doc) => Doc} */
  insertOne(document, options) {
    return { acknowledged: true, insertedId: this._write("insertOne", { document }, options).insertedIds[0] };
  }

  /** @type {(documents: Doc[], options?: Doc) => Doc} */
  insertMany(documents, options) {
    if (!Array.isArray(documents)) throw driverError("MongoInvalidArgumentError", 'Argument "docs" must be an array of documents');
    const { insertedIds } = this.bulkWrite(documents.map((document) => ({ insertOne: { document } })), options);
    return { acknowledged: true, insertedIds };
  }

  /** @type {(documents: Doc | Doc[], options?: Doc) => Doc} */
  insert(documents, options) {
    return this.insertMany([documents].flat(), options);
  }

  /** @type {(filter: Doc, update: Doc, options?: Doc) => Doc} */
  updateOne(filter, update, options) {
    return this._update("updateOne", { filter, update }, options);
  }

  /** @type {(filter: Doc, update: Doc, options?: Doc) => Doc} */
  updateMany(filter, update, options) {
    return this._update("updateMany", { filter, update }, options);
  }

  /** @type {(filter: Doc, update: Doc, options?: Doc) => Doc} */
  update(filter, update, options) {
    return this._update(options?.multi ? "updateMany" : "updateOne", { filter, update }, options);
  }

  /** @type {(filter: Doc, replacement: Doc, options?: Doc) => Doc} */
  replaceOne(filter, replacement, options) {
    return this._update("replaceOne", { filter, replacement }, options);
  }

  /** @type {(filter: Doc, options?: Doc) => Doc} */
  deleteOne(filter, options) {
    return { acknowledged: true, deletedCount: this._write("deleteOne", { filter }, options).deletedCount };
  }

  /** @type {(filter: Doc, options?: Doc) => Doc} */
  deleteMany(filter, options) {
    return { acknowledged: true, deletedCount: this._write("deleteMany", { filter }, options).deletedCount };
  }

  /** @type {(filter: Doc, options?: any) => Doc} */
  remove(filter, options) {
    return options === true || options?.justOne ? this.deleteOne(filter, options) : this.deleteMany(filter, options);
  }

  /** @type {(options: Doc) => unknown} */
  findAndModify({ projection, returnDocument, returnNewDocument, ...options }) {
    const after = returnDocument === "after" || returnNewDocument || undefined;
    return this.runCommand("findAndModify", { fields: projection, new: after, ...options }).value;
  }

  /** @type {(filter: Doc, update: Doc, options?: Doc) => unknown} */
  findOneAndUpdate(filter, update, options) {
    return this.findAndModify({ query: required(filter), update: operators(update), ...options });
  }

  /** @type {(filter: Doc, document: Doc, options?: Doc) => unknown} */
  findOneAndReplace(filter, document, options) {
    return this.findAndModify({ query: required(filter), update: replacement(document), ...options });
  }

  /** @type {(filter: Doc, options?: Doc) => unknown} */
  findOneAndDelete(filter, options) {
    return this.findAndModify({ query: required(filter), remove: true, ...options });
  }

  /** @type {(keys: Doc[], options?: Doc) => string[]} */
  createIndexes(keys, { writeConcern, ...options } = {}) {
    const indexes = keys.map((key) => ({ key, name: indexName(key), ...options }));
    this.runCommand("createIndexes", { indexes, writeConcern });
    return indexes.map(({ name }) => name);
  }

  /** @type {(key: Doc, options?: Doc) => string} */
  createIndex(key, options) {
    return this.createIndexes([key], options)[0];
  }

  /** @type {(key: Doc, options?: Doc) => string[]} */
  ensureIndex(key, options) {
    return this.createIndexes([key], options);
  }

  getIndexes() {
    return new Cursor(this._db, { listIndexes: this._name }).toArray();
  }

  /** @type {(index: Doc | string) => Doc} */
  dropIndex(index) {
    return this.runCommand("dropIndexes", { index });
  }

  /** @type {(indexes?: Doc | string) => Doc} */
  dropIndexes(indexes = "*") {
    return this.dropIndex(indexes);
  }

  /** @type {(options?: Doc) => boolean} */
  drop(options) {
    return Boolean(this.runCommand("drop", options).ok);
  }

  /** @type {(name: string, dropTarget?: boolean) => Doc} */
  renameCollection(name, dropTarget = false) {
    return this._db.adminCommand({ renameCollection: this.getFullName(), to: `${this._db.getName()}.${name}`, dropTarget });
  }

  exists() {
    return this._db.getCollectionInfos({ name: this._name })[0] ?? null;
  }

  /** @type {(options?: Doc | number) => Doc} */
  stats(options) {
    return this.runCommand("collStats", typeof options === "number" ? { scale: options } : options);
  }

  /** @type {(options?: Doc) => Doc} */
  validate(options) {
    return this.runCommand("validate", options);
  }
}

/**
 * Takes a pipeline and options, or stages as separate arguments. A pipeline that writes runs at once.
 * @type {(db: Database, source: string | 1, pipelineAndOptions: any[]) => Cursor}
 */
const aggregate = (db, source, pipelineAndOptions) => {
  const [pipeline, { batchSize, ...options } = /** @type {Doc} */ ({})] = Array.isArray(pipelineAndOptions[0]) ? pipelineAndOptions : [pipelineAndOptions];
  const cursor = new Cursor(db, { aggregate: source, pipeline, cursor: given({ batchSize }), ...options });
  if (options.explain) return /** @type {any} */ (db.runCommand(cursor._command));
  if (pipeline.at(-1)?.$out || pipeline.at(-1)?.$merge) cursor.hasNext();
  return cursor;
};

/**
 * Makes any unknown name on `target` a collection, except `then`, by which `await` recognizes promises.
 * @type {<T extends object>(target: T, collection: (name: string) => Collection) => T}
 */
const withCollections = (target, collection) =>
  new Proxy(target, {
    get: (_, name, receiver) => {
      const isCollection = typeof name === "string" && !(name in target) && !name.startsWith("_") && name !== "then";
      return isCollection ? collection(name) : Reflect.get(target, name, receiver);
    },
  });
