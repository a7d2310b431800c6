// Connections and sessions.

const HOST_UNREACHABLE = 6;
const AUTHENTICATION_FAILED = 18;

/**
 * Gives the errors of a connection the names that they have in mongosh.
 * @type {<T>(work: () => T) => T}
 */
const natively = (work) => {
  try {
    return work();
  } catch (/** @type {any} */ error) {
    const code = error?._mongoCode;
    if (code === HOST_UNREACHABLE) throw driverError("MongoNetworkError", error.message);
    throw code === AUTHENTICATION_FAILED ? serverError({ errmsg: error.message, code, codeName: "AuthenticationFailed" }) : error;
  }
};

// oxlint-disable-next-line no-unused-vars -- The other files share this scope.
class Mongo {
  /** @param {string} [address] By default, the command line's. */
  constructor(address) {
    this._link = natively(() => host.connect(address));
  }

  /** @param {string} [name] */
  getDB(name = this._link.database ?? "test") {
    return new Database(this, name);
  }

  getDBs() {
    return this.getDB().adminCommand("listDatabases");
  }

  getDBNames() {
    return this.getDBs().databases.map((/** @type {Doc} */ { name }) => name);
  }

  startSession() {
    return new Session(this);
  }

  [PRINTED]() {
    return `mongodb://${this._link.host}/`;
  }
}

class Session {
  id = { id: UUID() };
  #mongo;
  #transactions = 0;
  /** @type {{ started: boolean, options: Doc } | undefined} */
  #transaction;

  /** @param {Mongo} mongo */
  constructor(mongo) {
    this.#mongo = mongo;
  }

  /** What the next command carries. */
  _fields() {
    if (!this.#transaction) return { lsid: this.id };
    const { started, options } = this.#transaction;
    this.#transaction.started = true;
    const start = started ? {} : given({ startTransaction: true, readConcern: options.readConcern });
    return { lsid: this.id, txnNumber: NumberLong(this.#transactions), autocommit: false, ...start };
  }

  /** @param {string} name */
  getDatabase(name) {
    return new Database(this.#mongo, name, this);
  }

  /** @param {Doc} [options] */
  startTransaction(options = {}) {
    if (this.#transaction) throw driverError("MongoTransactionError", "Transaction already in progress");
    this.#transactions++;
    this.#transaction = { started: false, options };
  }

  /** @param {string} command */
  #finish(command) {
    if (!this.#transaction) throw driverError("MongoTransactionError", "No transaction started");
    const { started, options } = this.#transaction;
    try {
      if (started) this.getDatabase("admin").runCommand(given({ [command]: 1, writeConcern: options.writeConcern }));
    } finally {
      this.#transaction = undefined;
    }
  }

  commitTransaction() {
    this.#finish("commitTransaction");
  }

  /** The server may have aborted the transaction already, which is no fault. */
  abortTransaction() {
    try {
      this.#finish("abortTransaction");
    } catch (/** @type {any} */ error) {
      if (error.name !== "MongoServerError") throw error;
    }
  }

  /** @type {(work: (session: Session) => unknown, options?: Doc) => unknown} */
  withTransaction(work, options) {
    this.startTransaction(options);
    try {
      const result = host.settle(work(this));
      if (this.#transaction) this.commitTransaction();
      return result;
    } finally {
      if (this.#transaction) this.abortTransaction();
    }
  }

  endSession() {
    if (this.#transaction) this.abortTransaction();
    this.#mongo.getDB().adminCommand({ endSessions: [this.id] });
  }
}
