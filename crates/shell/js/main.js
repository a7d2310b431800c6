// The shell's globals, and running what the command line asks for.

/** @type {any} Scripts may assign `db`. */
const globals = globalThis;

/** @type {() => Database} */
const currentDatabase = () => {
  if (!globals.db) throw driverError("MongoshInvalidInputError", "No connected database");
  return globals.db;
};

/** @type {(command: Doc | string) => Doc} */
const admin = (command) => currentDatabase().adminCommand(command);

/** @type {(name: string) => string} */
const use = (name) => {
  const same = currentDatabase().getName() === name;
  globals.db = currentDatabase().getSiblingDB(name);
  return `${same ? "already on" : "switched to"} db ${name}`;
};

const listDatabases = () => {
  /** @type {Doc[]} */
  const databases = admin("listDatabases").databases;
  const width = Math.max(...databases.map(({ name }) => name.length));
  return databases.map(({ name, sizeOnDisk }) => `${name.padEnd(width)}  ${(sizeOnDisk / 1024).toFixed(2).padStart(8)} KiB`).join("\n");
};

const listCollections = () => currentDatabase().getCollectionNames().sort().join("\n");

/** @type {Record<string, () => unknown>} What `show NAME` lists. */
const listings = {
  dbs: listDatabases,
  databases: listDatabases,
  collections: listCollections,
  tables: listCollections,
  users: () => currentDatabase().runCommand("usersInfo").users,
  roles: () => currentDatabase().runCommand({ rolesInfo: 1, showBuiltinRoles: true }).roles,
};

/** @type {Map<unknown, unknown>} Why each promise that nothing awaits was rejected. */
const rejections = new Map();

define(globals, {
  /** @type {(promise: unknown, reason: unknown, handled: boolean) => unknown} */
  _trackRejection: (promise, reason, handled) => (handled ? rejections.delete(promise) : rejections.set(promise, reason)),
});

/**
 * Runs a script. An error in an `async` function that nothing awaits fails it like any other.
 * @type {(source: string, name: string) => unknown}
 */
const evaluate = (source, name) => {
  try {
    const value = host.evaluate(source, name);
    if (rejections.size) throw rejections.values().next().value;
    return value;
  } finally {
    rejections.clear();
  }
};

/** @type {(path: string) => true} */
const load = (path) => {
  const { __filename, __dirname } = globals;
  globals.__filename = host.absolute(path);
  globals.__dirname = globals.__filename.replace(/[/\\][^/\\]*$/, "");
  try {
    evaluate(host.readFile(path), path);
  } finally {
    Object.assign(globals, { __filename, __dirname });
  }
  return true;
};

/** @type {(code?: number) => never} */
const quit = (code = 0) => host.exit(code);

/**
 * Runs JavaScript, or one of the commands that are not.
 * @type {(source: string) => unknown}
 */
const execute = (source) => {
  const [, command, argument] = /^\s*(use|show)[ \t]+([^\s;(=]+)[\s;]*$/.exec(source) ?? [];
  if (command === "use") return use(argument);
  if (command && Object.hasOwn(listings, argument)) return listings[argument]();
  if (command) throw driverError("MongoshInvalidInputError", `'${argument}' is not a valid argument for "show".`);
  return /^\s*(exit|quit)[\s;]*$/.test(source) ? quit() : evaluate(source, "input");
};

/**
 * The error and, if it arose in a script file, where.
 * @type {(error: any) => string}
 */
const describe = (error) => {
  if (!(error instanceof Error)) return `Uncaught ${inspect(error)}`;
  const place = /at (?:.* \()?((?!prelude:|input:)[^()\n]+:\d+:\d+)\)?$/m.exec(error.stack ?? "");
  return place ? `${error}\n    at ${place[1]}` : String(error);
};

/** @type {any} */
const AsyncFunction = (async () => {}).constructor;

/**
 * Whether the only fault in `source` is that it stops too soon.
 * @type {(source: string) => boolean}
 */
const isUnfinished = (source) => {
  try {
    new AsyncFunction(source);
    return false;
  } catch (/** @type {any} */ error) {
    // The constructor puts two lines before the source.
    const line = Number(/:(\d+):\d+/.exec(error.stack)?.[1]);
    return line > source.split("\n").length + 1 || (/unexpected end of/.test(error.message) && /`|\/\*/.test(source));
  }
};

/**
 * Runs standard input a statement at a time. As in mongosh, an error is printed and does not end it.
 * @type {(prompt: boolean) => void}
 */
const readInput = (prompt) => {
  let source = "";
  for (let line; ; ) {
    if (prompt) host.print(source ? "... " : `${globals.db ?? ""}> `);
    line = host.readLine();
    if (line !== undefined && isUnfinished((source += `${line}\n`))) continue;
    try {
      const value = execute(source);
      if (value !== undefined) print(value);
    } catch (error) {
      printError(`${error instanceof Error ? "Uncaught " : ""}${describe(error)}`);
    }
    if (line === undefined) return;
    source = "";
  }
};

/** @type {(plan: Plan) => number} */
const main = (plan) => {
  try {
    if (plan.connect) globals.db = new Mongo().getDB();
    const value = plan.scripts.reduce((/** @type {any} */ _, script) => execute(script), undefined);
    if (plan.json) print(EJSON.stringify(value?.[PRINTED] ? value[PRINTED]() : value, null, 2, { relaxed: plan.json === "relaxed" }));
    else if (value !== undefined) print(value);
    for (const path of plan.files) load(path);
    if (plan.readInput) readInput(plan.prompt);
    return 0;
  } catch (error) {
    printError(describe(error));
    return 1;
  }
};

const replicaSetConfig = () => admin("replSetGetConfig").config;

const rs = {
  /** @type {(config?: Doc) => Doc} */
  initiate: (config = {}) => admin({ replSetInitiate: config }),
  status: () => admin("replSetGetStatus"),
  conf: replicaSetConfig,
  config: replicaSetConfig,
  /** @type {(config: Doc, options?: Doc) => Doc} */
  reconfig: (config, options) => admin({ replSetReconfig: { ...config, version: replicaSetConfig().version + 1 }, ...options }),
  /** @type {(seconds?: number) => Doc} */
  stepDown: (seconds = 60) => admin({ replSetStepDown: seconds }),
  hello: () => admin("hello"),
  isMaster: () => admin("isMaster"),
};

/** @type {(address: string, user?: string, password?: string) => Database} */
const connect = (address, user, password) => {
  const db = new Mongo(address).getDB();
  if (user !== undefined) db.auth(user, password);
  return db;
};

Object.assign(globals, { main, rs, use, load, connect, quit, exit: quit, version: () => host.version });
Object.assign(globals, { process: { env: host.environment, exit: quit }, fs: { readFileSync: host.readFile } });

/** `Mongo` works with or without `new`. */
globals.Mongo = new Proxy(Mongo, { apply: (_, __, [address]) => new Mongo(address) });

/** @type {(name: string) => unknown} */
globals.require = (name) => {
  if (name !== "fs" && name !== "node:fs") throw new Error(`Cannot find module '${name}': this shell has only fs.readFileSync`);
  return globals.fs;
};
