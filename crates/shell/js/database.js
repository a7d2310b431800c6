// `db`.

/** @type {(reply: Doc) => Error} */
const serverError = ({ errmsg, ...fields }) => driverError("MongoServerError", errmsg, { ...fields, errmsg });

class Database {
  /**
   * @param {Mongo} mongo
   * @param {string} name
   * @param {Session} [session]
   */
  constructor(mongo, name, session) {
    if (typeof name !== "string" || !name) throw driverError("MongoshInvalidInputError", "Database name must be a non-empty string");
    this._mongo = mongo;
    this._name = name;
    this._session = session;
    return withCollections(this, (collection) => this.getCollection(collection));
  }

  getName() {
    return this._name;
  }

  getMongo() {
    return this._mongo;
  }

  toString() {
    return this._name;
  }

  [PRINTED]() {
    return this._name;
  }

  /** @param {string} name */
  getSiblingDB(name) {
    return new Database(this._mongo, name, this._session);
  }

  /** @param {string} name */
  getCollection(name) {
    return new Collection(this, name);
  }

  /**
   * Throws if the command fails. A string is a command with no arguments.
   * @type {(command: Doc | string) => Doc}
   */
  runCommand(command) {
    const body = typeof command === "string" ? { [command]: 1 } : command;
    const reply = natively(() => this._mongo._link.send(this._name, this._session ? { ...body, ...this._session._fields() } : body));
    if (!reply.ok) throw serverError(reply);
    if (reply.writeConcernError) throw serverError(reply.writeConcernError);
    return reply;
  }

  /** @type {(command: Doc | string) => Doc} */
  adminCommand(command) {
    return this.getSiblingDB("admin").runCommand(command);
  }

  /** @type {(...pipelineAndOptions: any[]) => Cursor} */
  aggregate(...pipelineAndOptions) {
    return aggregate(this, 1, pipelineAndOptions);
  }

  /** @type {(filter?: Doc, nameOnly?: boolean) => Doc[]} */
  getCollectionInfos(filter = {}, nameOnly = false) {
    return new Cursor(this, { listCollections: 1, filter, nameOnly, authorizedCollections: nameOnly }).toArray();
  }

  getCollectionNames() {
    return this.getCollectionInfos({}, true).map(({ name }) => name);
  }

  /** @type {(name: string, options?: Doc) => Doc} */
  createCollection(name, options) {
    return { ok: this.runCommand({ create: name, ...options }).ok };
  }

  /** @type {(name: string, viewOn: string, pipeline: Doc[], options?: Doc) => Doc} */
  createView(name, viewOn, pipeline, options) {
    return this.createCollection(name, { viewOn, pipeline, ...options });
  }

  dropDatabase() {
    return { ok: this.runCommand("dropDatabase").ok, dropped: this._name };
  }

  /** @type {(options?: Doc | number) => Doc} */
  stats(options) {
    return this.runCommand({ dbStats: 1, ...(typeof options === "number" ? { scale: options } : options) });
  }

  version() {
    return this.adminCommand("buildInfo").version;
  }

  /** @type {(filter?: Doc | boolean) => Doc} */
  currentOp(filter) {
    return this.adminCommand({ currentOp: 1, ...(typeof filter === "boolean" ? { $all: filter } : filter) });
  }

  /** @type {(op: number) => Doc} */
  killOp(op) {
    return this.adminCommand({ killOp: 1, op });
  }

  /** @type {(level: number, options?: Doc | number) => Doc} */
  setProfilingLevel(level, options) {
    return this.runCommand({ profile: level, ...(typeof options === "number" ? { slowms: options } : options) });
  }

  /** @type {(user: any, password?: string) => Doc} */
  auth(user, password) {
    const login = typeof user === "object" ? user : { user, pwd: password };
    natively(() => this._mongo._link.authenticate(this._name, login.user, login.pwd, login.mechanism));
    return { ok: 1 };
  }

  /** @type {(user: Doc, writeConcern?: Doc) => Doc} */
  createUser({ user, ...definition }, writeConcern) {
    return this.runCommand(given({ createUser: user, ...definition, writeConcern }));
  }

  /** @type {(role: Doc, writeConcern?: Doc) => Doc} */
  createRole({ role, ...definition }, writeConcern) {
    return this.runCommand(given({ createRole: role, ...definition, writeConcern }));
  }

  /** @type {(user: string, pwd: string) => Doc} */
  changeUserPassword(user, pwd) {
    return this.runCommand({ updateUser: user, pwd });
  }

  /** @type {(user: string, options?: Doc) => Doc | null} */
  getUser(user, options) {
    return this.runCommand({ usersInfo: user, ...options }).users[0] ?? null;
  }

  /** @type {(role: string, options?: Doc) => Doc | null} */
  getRole(role, options) {
    return this.runCommand({ rolesInfo: role, ...options }).roles[0] ?? null;
  }
}

/**
 * Adds methods that send one command and return its reply.
 * @type {(commands: Record<string, string>, send: (db: Database, command: string, ...rest: any[]) => Doc) => void}
 */
const commandMethods = (commands, send) => {
  for (const [method, command] of Object.entries(commands)) {
    define(Database.prototype, {
      /** @param {unknown[]} rest */
      [method](...rest) {
        return send(this, command, ...rest);
      },
    });
  }
};

/** @type {(...names: string[]) => Record<string, string>} */
const sameNames = (...names) => Object.fromEntries(names.map((name) => [name, name]));

commandMethods(
  { ...sameNames("hello", "isMaster", "serverStatus", "hostInfo", "listCommands", "fsyncUnlock"), serverBuildInfo: "buildInfo", serverCmdLineOpts: "getCmdLineOpts", shutdownServer: "shutdown" },
  (db, command, options) => db.adminCommand({ [command]: 1, ...options }),
);
commandMethods({ fsyncLock: "fsync" }, (db, command) => db.adminCommand({ [command]: 1, lock: true }));
commandMethods(
  { logout: "logout", getUsers: "usersInfo", getRoles: "rolesInfo", dropAllUsers: "dropAllUsersFromDatabase", dropAllRoles: "dropAllRolesFromDatabase" },
  (db, command, options) => db.runCommand({ [command]: 1, ...options }),
);
commandMethods(sameNames("updateUser", "updateRole"), (db, command, name, changes) => db.runCommand({ [command]: name, ...changes }));
commandMethods(sameNames("dropUser", "dropRole"), (db, command, name) => db.runCommand({ [command]: name }));
commandMethods(
  sameNames("grantRolesToUser", "revokeRolesFromUser", "grantRolesToRole", "revokeRolesFromRole"),
  (db, command, name, roles) => db.runCommand({ [command]: name, roles }),
);
commandMethods(sameNames("grantPrivilegesToRole", "revokePrivilegesFromRole"), (db, command, name, privileges) =>
  db.runCommand({ [command]: name, privileges }),
);
