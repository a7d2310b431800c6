// The BSON types that JavaScript lacks, as far as the server and the shell agree on them. Each adds its own
// methods and ways of printing. Every constructor works with or without `new`.
/* oxlint-disable no-unused-vars -- The files that follow this one share its scope. */

/** The key under which a value of one of these types keeps its parts. */
const PARTS = Symbol("parts");
host.partsKey = PARTS;

/** @type {Record<string, any>} Constructors by BSON type name. */
const types = {};

/** @type {(...parts: Parts) => any} src/convert.rs does the same for an ObjectId, which nearly every document has. */
const make = (...parts) => Object.create(types[parts[0]].prototype, { [PARTS]: { value: parts } });

/** @type {(value: any) => any} */
const first = (value) => value[PARTS][1];

/** @type {(value: any) => any} */
const second = (value) => value[PARTS][2];

/** @type {(value: any) => string | undefined} */
const bsonType = (value) => value?.[PARTS]?.[0];

/**
 * Adds methods and getters that `for..in` does not list.
 * @type {(target: object, members: object & ThisType<any>) => void}
 */
const define = (target, members) => {
  for (const key of Reflect.ownKeys(members)) {
    Object.defineProperty(target, key, { ...Object.getOwnPropertyDescriptor(members, key), enumerable: false });
  }
};

/** @type {(bytes: number[]) => string} */
const toHex = (bytes) => bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** @type {(hex: string) => string} */
const withDashes = (hex) => hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");

/** @type {(binary: any) => number[]} */
const bytesOf = (binary) => host.decodeBase64(first(binary)) ?? [];

/** @type {(binary: any) => boolean} */
const isUuid = (binary) => second(binary) === 4 && bytesOf(binary).length === 16;

/** @param {any} [id] Hexadecimal digits, another id or a time in seconds. */
function ObjectId(id = host.newObjectId()) {
  if (bsonType(id) === "objectId") return make("objectId", first(id));
  if (typeof id === "number") id = Math.floor(id).toString(16).padStart(8, "0") + host.newObjectId().slice(8);
  if (typeof id !== "string" || id.length !== 24) host.fail(10448, "invalid object id: length");
  if (/[^0-9a-f]/i.test(id)) host.fail(10430, "invalid object id: not hex");
  return make("objectId", id.toLowerCase());
}

/** @param {any} [value] */
function NumberLong(value) {
  value ??= 0;
  if (bsonType(value) === "long") value = first(value);
  const fits = /^[+-]?\d{1,19}$/.test(value) && BigInt.asIntN(64, BigInt(value)) === BigInt(value);
  if (fits) return make("long", BigInt(value));
  if (typeof value === "string") host.fail(2, "could not convert string to long long");
  host.fail(2, "number passed to NumberLong must be representable as an int64_t");
}

/** @param {any} [value] */
function NumberInt(value = 0) {
  return make("int", Number(value) | 0);
}

/** @param {any} [value] */
function NumberDecimal(value = "0") {
  const text = typeof value === "number" ? host.decimalFromNumber(value) : host.decimalFromText(String(value?.[PARTS]?.[1] ?? value));
  return make("decimal", text ?? host.fail(2, "Input is not a valid Decimal128 value."));
}

/**
 * @param {number} subtype
 * @param {string} base64
 */
function BinData(subtype, base64) {
  if (!Number.isInteger(subtype) || subtype < 0 || subtype > 255) {
    host.fail(2, "BinData subtype must be a Number between 0 and 255 inclusive");
  }
  if (typeof base64 !== "string" || !host.decodeBase64(base64)) host.fail(10270, "invalid base64");
  return make("binData", base64, subtype);
}

/**
 * @param {number} subtype
 * @param {string} hex
 */
function HexData(subtype, hex) {
  if (hex.length % 2 || /[^0-9a-f]/i.test(hex)) host.fail(2, "Invalid hex character in string");
  return BinData(subtype, host.encodeBase64((hex.match(/../g) ?? []).map((pair) => parseInt(pair, 16))));
}

/** @param {string} hex */
function MD5(hex) {
  if (hex.length !== 32) host.fail(2, "MD5 string must have 32 characters");
  return HexData(5, hex);
}

/** @type {(text: string, subtype: number) => any} */
const makeUuid = (text, subtype) => {
  const hex = text.replaceAll("-", "");
  if (hex.length !== 32) host.fail(207, `Invalid UUID string: ${text}`);
  return HexData(subtype, hex);
};

/**
 * @param {any} [seconds] Or `{ t, i }`.
 * @param {number} [increment]
 */
function Timestamp(seconds = 0, increment = 0) {
  const [t, i] = (typeof seconds === "object" ? [seconds?.t, seconds?.i] : [seconds, increment]).map((part) => {
    if (typeof part === "number" && part >= 0 && part <= 0xffffffff) return part >>> 0;
    return host.fail(2, "Timestamp parts must be non-negative and not greater than 4294967295");
  });
  return Object.defineProperties(make("timestamp", t, i), { t: { value: t, enumerable: true }, i: { value: i, enumerable: true } });
}

/**
 * @param {string} namespace
 * @param {any} id
 */
function DBPointer(namespace, id) {
  return make("dbPointer", namespace, first(ObjectId(id)));
}

/**
 * @param {string} $ref
 * @param {unknown} $id
 * @param {string} [$db]
 */
function DBRef($ref, $id, $db) {
  return Object.assign(Object.create(DBRef.prototype), { $ref, $id }, $db && { $db });
}

/** Both `MinKey` and `MinKey()` are the value. */
function MinKey() {
  return MinKey;
}

function MaxKey() {
  return MaxKey;
}

/** @param {string} [text] A date without an offset is in UTC. */
function ISODate(text) {
  if (text === undefined) return new Date();
  const parts = /^(\d{4})-?(\d\d)-?(\d\d)(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d(?:\.\d+)?))?)?(?:Z|([+-])(\d\d):?(\d\d)?)?)?$/.exec(text);
  if (!parts) throw new Error(`invalid ISO date: ${text}`);
  const [, year, month, day, hour = "00", minute = "00", seconds = "0", sign = "+", hours = "00", minutes = "00"] = parts;
  const start = Date.parse(`${year}-${month}-${day}T${hour}:${minute}:00${sign}${hours}:${minutes}`);
  if (Number.isNaN(start)) throw new Error(`invalid ISO date: ${text}`);
  return new Date(start + Math.round(Number(seconds) * 1000));
}

Object.assign(types, { objectId: ObjectId, long: NumberLong, int: NumberInt, decimal: NumberDecimal, binData: BinData });
Object.assign(types, { timestamp: Timestamp, dbPointer: DBPointer });
define(MinKey, { [PARTS]: ["minKey"], toJSON: () => ({ $minKey: 1 }) });
define(MaxKey, { [PARTS]: ["maxKey"], toJSON: () => ({ $maxKey: 1 }) });

for (const type of Object.values(types)) {
  define(type.prototype, {
    /** @param {unknown} other */
    equals(other) {
      return host.compare(this, other) === 0;
    },
  });
}
for (const type of [NumberLong, NumberInt]) {
  define(type.prototype, {
    valueOf() {
      return Number(first(this));
    },
    toNumber() {
      return Number(first(this));
    },
    /** @param {unknown} other */
    compare(other) {
      return host.compare(this, other);
    },
  });
}
define(ObjectId.prototype, {
  get str() {
    return first(this);
  },
  getTimestamp() {
    return new Date(parseInt(first(this).slice(0, 8), 16) * 1000);
  },
});
define(BinData.prototype, {
  base64() {
    return first(this);
  },
  hex() {
    return toHex(bytesOf(this));
  },
  subtype() {
    return second(this);
  },
  length() {
    return bytesOf(this).length;
  },
});

/** @type {Host["wrap"]} */
const wrap = (type, a, b) => {
  if (type === "date") return new Date(a);
  if (type === "regex") return new RegExp(a, b);
  if (type === "timestamp") return Timestamp(a, b);
  if (type === "minKey" || type === "maxKey") return type === "minKey" ? MinKey : MaxKey;
  return make(type, a, b);
};

/** @type {(value: any) => Parts | undefined} */
const unwrap = (value) => {
  if (value[PARTS]) return value[PARTS];
  if (value instanceof Date) return ["date", value.getTime()];
  if (value instanceof RegExp) return ["regex", value.source, value.flags.replace(/[^imsu]/g, "")];
  if (typeof value === "function") return ["javascript", String(value)];
  return undefined;
};

Object.assign(globalThis, { ObjectId, NumberLong, NumberInt, NumberDecimal, BinData, HexData, MD5, Timestamp });
Object.assign(globalThis, { DBPointer, DBRef, MinKey, MaxKey, ISODate, hex_md5: host.md5, sleep: host.sleep });
