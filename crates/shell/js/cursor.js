// Cursors. One sends its command when it is first read, so that `sort`, `limit` and the rest can change it.

class Cursor {
  /** @type {Doc[]} The rest of the batch, last document first. */
  #batch = [];
  /** @type {Doc | undefined} The `cursor` field of the latest reply. */
  #state;
  /** @type {(document: any) => unknown} */
  #transform = (document) => document;

  /**
   * @param {Database} db
   * @param {Doc} command
   */
  constructor(db, command) {
    this._db = db;
    this._command = command;
  }

  /** @param {Doc} reply */
  #receive({ cursor }) {
    this.#state = cursor;
    this.#batch = (cursor.firstBatch ?? cursor.nextBatch).reverse();
  }

  #collection() {
    return this.#state?.ns.replace(/^[^.]*\./, "");
  }

  /** Asks the server at most once. */
  #fetch() {
    if (!this.#state) this.#receive(this._db.runCommand(this._command));
    else if (!this.#batch.length && !this.isClosed()) {
      const batchSize = this._command.batchSize || this._command.cursor?.batchSize || undefined;
      this.#receive(this._db.runCommand(given({ getMore: this.#state.id, collection: this.#collection(), batchSize })));
    }
  }

  /** @param {Doc} options */
  _set(options) {
    if (this.#state) throw new Error("Cursor is already initialized");
    Object.assign(this._command, options);
    return this;
  }

  /** @param {number} batchSize */
  batchSize(batchSize) {
    return this._set(this._command.cursor ? { cursor: { batchSize } } : { batchSize });
  }

  /** @param {number} maxTimeMS */
  maxTimeMS(maxTimeMS) {
    return this._set({ maxTimeMS });
  }

  /** @param {string} [verbosity] */
  explain(verbosity = "queryPlanner") {
    return this._db.runCommand({ explain: this._command, verbosity });
  }

  /** @param {(document: any) => unknown} change */
  map(change) {
    const earlier = this.#transform;
    this.#transform = (document) => change(earlier(document));
    return this;
  }

  pretty() {
    return this;
  }

  hasNext() {
    while (!this.#batch.length && !this.isClosed()) this.#fetch();
    return this.#batch.length > 0;
  }

  next() {
    return this.hasNext() ? this.#transform(this.#batch.pop()) : null;
  }

  tryNext() {
    this.#fetch();
    return this.#batch.length ? this.next() : null;
  }

  objsLeftInBatch() {
    return this.#batch.length;
  }

  isClosed() {
    return this.#state?.id.toNumber() === 0;
  }

  isExhausted() {
    return this.isClosed() && !this.#batch.length;
  }

  close() {
    if (this.#state && !this.isClosed()) this._db.runCommand({ killCursors: this.#collection(), cursors: [this.#state.id] });
    this.#receive({ cursor: { id: NumberLong(0), nextBatch: [] } });
  }

  *[Symbol.iterator]() {
    while (this.hasNext()) yield this.next();
  }

  /** @returns {any[]} */
  toArray() {
    return [...this];
  }

  /** @param {(document: any) => unknown} visit Returns false to stop. */
  forEach(visit) {
    for (const document of this) if (visit(document) === false) break;
  }

  itcount() {
    return this.toArray().length;
  }

  [PRINTED]() {
    return this.hasNext() ? this.toArray() : "";
  }
}

class FindCursor extends Cursor {
  /** @param {number} limit */
  limit(limit) {
    return this._set({ limit: Math.abs(limit), singleBatch: limit < 0 });
  }

  count() {
    const { find, filter, hint, collation } = this._command;
    return this._db.runCommand(given({ count: find, query: filter, hint, collation })).n;
  }

  /** Unlike `count`, it honours `skip` and `limit`. */
  size() {
    const { skip = 0, limit } = this._command;
    return Math.min(Math.max(this.count() - skip, 0), limit || Infinity);
  }

  /** @param {Doc} [options] */
  tailable(options) {
    return this._set({ tailable: true, awaitData: Boolean(options?.awaitData) });
  }
}

for (const option of ["sort", "skip", "projection", "hint", "collation", "comment", "min", "max", "allowDiskUse", "noCursorTimeout", "returnKey", "showRecordId"]) {
  define(FindCursor.prototype, {
    /** @param {unknown} [value] */
    [option](value = true) {
      return this._set({ [option]: value });
    },
  });
}

/**
 * The fields that have a value. An undefined one would be sent as null.
 * @type {(fields: Doc) => Doc}
 */
const given = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
