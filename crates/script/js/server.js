// What mongod's JavaScript has beyond types.js: its ways of printing and a few helpers.

/** Indirect, so that compiled code sees the globals and nothing of the prelude. */
const evaluate = globalThis.eval; // oxlint-disable-line no-eval

/**
 * Source that is not a function is the body of one, which returns its last expression.
 * @type {(source: string) => Function}
 */
const compile = (written) => {
  let end = written.length;
  while (/[\s;]/.test(written.charAt(end - 1))) end--;
  const source = written.slice(0, end);
  if (/^(?:\s|\/\*[^]*?\*\/|\/\/.*\n)*(?:async\s+)?function\b/.test(source)) return evaluate(`(${source}\n)`);
  if (!source) throw new TypeError("the function has no code");
  /** @type {(body: string) => Function} */
  const withBody = (body) => evaluate(`(function() { ${body}${body.includes("//") ? "\n" : " "}})`);
  for (const split of [0, source.lastIndexOf(";") + 1, source.lastIndexOf("\n") + 1, source.lastIndexOf("}") + 1]) {
    const [head, last] = [source.slice(0, split), source.slice(split)];
    try {
      new Function(head);
      new Function(`return (${last}\n)`);
    } catch {
      continue;
    }
    return withBody(`${head}return ${last.includes("\n") ? `(${last}\n)` : last}`);
  }
  return withBody(written);
};

host.wrap = (type, a, b) => (type === "javascript" ? compile(a) : wrap(type, a, b));
host.unwrap = unwrap;
host.documentPrototype = Object.create(Object.prototype, { [Symbol.toStringTag]: { value: "BSON" } });

/** @type {(type: any, text: (value: any) => string, json: (value: any) => unknown) => void} */
const printAs = (type, text, json) =>
  define(type.prototype, {
    toString() {
      return text(this);
    },
    tojson() {
      return text(this);
    },
    toJSON() {
      return json(this);
    },
  });

printAs(ObjectId, (id) => `ObjectId("${first(id)}")`, (id) => ({ $oid: first(id) }));
printAs(NumberInt, (n) => `NumberInt(${first(n)})`, first);
printAs(NumberDecimal, (n) => `NumberDecimal("${first(n)}")`, (n) => ({ $numberDecimal: first(n) }));
printAs(Timestamp, ({ t, i }) => `Timestamp(${t}, ${i})`, ({ t, i }) => ({ $timestamp: { t, i } }));
printAs(DBRef, ({ $ref, $id }) => `DBRef(${tojson($ref)}, ${tojson($id)})`, (reference) => ({ ...reference }));
printAs(DBPointer, (p) => `DBPointer("${first(p)}", ObjectId("${second(p)}"))`, (p) => ({ ns: first(p), id: { $oid: second(p) } }));
printAs(
  NumberLong,
  (n) => (Math.abs(n) < 2 ** 31 ? `NumberLong(${first(n)})` : `NumberLong("${first(n)}")`),
  (n) => ({ $numberLong: String(first(n)) }),
);
printAs(
  BinData,
  (data) => (isUuid(data) ? `UUID("${withDashes(data.hex())}")` : `BinData(${second(data)},"${first(data)}")`),
  (data) => ({ $binary: first(data), $type: toHex([second(data)]) }),
);
define(MinKey, { toString: () => "[object MinKey]", tojson: () => '{ "$minKey" : 1 }' });
define(MaxKey, { toString: () => "[object MaxKey]", tojson: () => '{ "$maxKey" : 1 }' });

define(ObjectId, {
  /** @param {Date} date */
  fromDate: (date) => ObjectId(Math.floor(date.getTime() / 1000).toString(16).padStart(8, "0").padEnd(24, "0")),
});
define(ObjectId.prototype, {
  isObjectId: true,
  valueOf() {
    return first(this);
  },
});
define(NumberLong.prototype, {
  get floatApprox() {
    return Number(first(this));
  },
  get exactValueString() {
    return String(first(this));
  },
});
define(Timestamp.prototype, {
  getTime() {
    return this.t;
  },
  getInc() {
    return this.i;
  },
});
define(RegExp.prototype, {
  toJSON() {
    return { $regex: this.source, $options: this.flags };
  },
});

/**
 * Unless `oneLine` says otherwise, what is shorter than 80 characters takes one line.
 * @type {(value: any, indent?: string, oneLine?: boolean) => string}
 */
const tojson = (value, indent = "", oneLine) => {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value?.tojson === "function") return value.tojson(indent, oneLine);
  if (value instanceof Date) return `ISODate("${value.toISOString().replace(".000", "")}")`;
  if (value === null || typeof value !== "object" || value instanceof RegExp) return String(value);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  /** @type {(flat: boolean) => string[]} */
  const items = (flat) =>
    Object.keys(value).map((key) => (open === "[" ? "" : `"${key}" : `) + tojson(value[key], `${indent}\t`, flat));
  const line = [open, items(true).join(", "), close].filter(Boolean).join(" ");
  if (line.length === 3 || (oneLine ?? line.length < 80)) return line;
  return `${open}\n${indent}\t${items(false).join(`,\n${indent}\t`)}\n${indent}${close}`;
};

/** @type {(items: any[]) => any} */
const sum = (items) => (items.length ? items.reduce((total, item) => total + item) : null);

/** @type {(items: number[]) => number | null} */
const avg = (items) => (items.length ? sum(items) / items.length : null);

/** @type {(target: any, source: any, deep?: boolean) => any} */
const extend = (target, source, deep) => {
  for (const key in source) {
    const value = source[key];
    const copy = deep && value !== null && typeof value === "object" && !unwrap(value);
    target[key] = copy ? extend(Array.isArray(value) ? [] : {}, value, true) : value;
  }
  return target;
};

define(Array, {
  sum,
  avg,
  tojson,
  /** @type {(items: unknown[], wanted: unknown) => boolean} */
  contains: (items, wanted) => items.some((item) => item == wanted),
  /** @type {(items: unknown[]) => unknown[]} */
  unique: (items) => items.filter((wanted, index) => items.findIndex((item) => item == wanted) === index),
  /** @type {(items: number[]) => number} */
  stdDev: (items) => {
    const mean = Number(avg(items));
    return Math.sqrt(sum(items.map((item) => (item - mean) ** 2)) / items.length);
  },
});
define(Object, {
  extend,
  bsonsize: host.size,
  keySet: Object.keys,
  /** @type {(a: object, b: object, deep?: boolean) => object} */
  merge: (a, b, deep) => extend(extend({}, a, deep), b, deep),
});

/** @type {(condition: unknown, message?: string) => void} */
const assert = (condition, message) => {
  if (!condition) throw new Error(message ? `assert failed : ${message}` : "assert failed");
};

/** What scripts print goes nowhere. */
const discard = () => {};

Object.assign(globalThis, {
  assert,
  tojson,
  tojsonObject: tojson,
  print: discard,
  printjson: discard,
  printjsononeline: discard,
  emit: host.emit,
  bsonWoCompare: host.compare,
  /** @type {(value: unknown) => string} */
  tojsononeline: (value) => tojson(value, "", true),
  /** @type {(value: unknown) => boolean} */
  isString: (value) => typeof value === "string",
  /** @type {(value: unknown) => boolean} */
  isNumber: (value) => typeof value === "number",
  /** @type {(value: unknown) => boolean} */
  isObject: (value) => typeof value === "object",
  /** @param {string} [text] Without dashes, it is a legacy UUID. */
  UUID: function UUID(text = withDashes(host.newUuid())) {
    return makeUuid(text, text.includes("-") ? 4 : 3);
  },
});
