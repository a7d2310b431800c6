// The BSON types as mongosh has them, on top of the server's types.js.

/** @param {number} value A number to store as a double even if it is whole. */
function Double(value) {
  return make("double", Number(value));
}

/**
 * @param {string | Function} code
 * @param {Doc} [scope]
 */
function Code(code, scope) {
  return Object.assign(make("javascript", String(code), scope), { code: String(code) }, scope && { scope });
}

/**
 * A regular expression that JavaScript cannot compile.
 * @param {string} pattern
 * @param {string} [options]
 */
function BSONRegExp(pattern, options = "") {
  return Object.assign(make("regex", pattern, options), { pattern, options });
}

/** @param {string} [text] */
function UUID(text = host.newUuid()) {
  return makeUuid(text, 4);
}

Object.assign(types, { double: Double, javascript: Code, regex: BSONRegExp });

/** @type {(type: any, text: (value: any) => string, json?: (value: any) => unknown) => void} */
const writeAs = (type, text, json = text) =>
  define(type.prototype, {
    toString() {
      return text(this);
    },
    toJSON() {
      return json(this);
    },
  });

/** @type {(value: any) => string} */
const contents = (value) => String(first(value));

writeAs(ObjectId, first);
writeAs(NumberInt, contents, first);
writeAs(Double, contents, first);
writeAs(NumberLong, contents, (n) => ({ high: n.high, low: n.low, unsigned: false }));
writeAs(NumberDecimal, first, (n) => ({ $numberDecimal: first(n) }));
writeAs(BinData, (data) => (isUuid(data) ? withDashes(data.hex()) : first(data)));
writeAs(Timestamp, ({ t, i }) => String((BigInt(t) << 32n) + BigInt(i)), (time) => ({ $timestamp: time.toString() }));

define(Double.prototype, { valueOf: NumberInt.prototype.valueOf });
define(NumberLong.prototype, {
  /** Digits stand in where a number would lose some. */
  valueOf() {
    return Number.isSafeInteger(this.toNumber()) ? this.toNumber() : contents(this);
  },
  toBigInt() {
    return first(this);
  },
  get high() {
    return Number(first(this) >> 32n);
  },
  get low() {
    return Number(BigInt.asIntN(32, first(this)));
  },
});
for (const type of [ObjectId, NumberLong, NumberDecimal, BinData]) {
  define(type.prototype, {
    /** @param {unknown} other A value, or the text of one. */
    equals(other) {
      if (typeof other !== "string") return host.compare(this, other) === 0;
      return contents(this) === (type === ObjectId ? other.toLowerCase() : other);
    },
  });
}
define(ObjectId.prototype, { toHexString: ObjectId.prototype.toString });
define(NumberLong, { fromString: NumberLong, fromNumber: NumberLong, fromInt: NumberLong, fromBigInt: NumberLong });
define(NumberDecimal, { fromString: NumberDecimal });
define(ObjectId, {
  createFromHexString: ObjectId,
  /** @type {(seconds: number) => any} */
  createFromTime: (seconds) => ObjectId(first(ObjectId(seconds)).slice(0, 8).padEnd(24, "0")),
  /** @type {(id: any) => boolean} */
  isValid: (id) => /^[0-9a-f]{24}$/i.test(id),
});
define(BinData, {
  /** @type {(base64: string, subtype?: number) => any} */
  createFromBase64: (base64, subtype = 0) => BinData(subtype, base64),
  /** @type {(hex: string, subtype?: number) => any} */
  createFromHexString: (hex, subtype = 0) => HexData(subtype, hex),
});

host.documentPrototype = Object.prototype;

// The server pads a number to 15 digits.
host.decimalFromNumber = (number) => host.decimalFromText(String(number)) ?? "NaN";

host.wrap = (type, a, b) => {
  if (type === "javascript") return Code(a, b);
  try {
    return wrap(type, a, b);
  } catch {
    return BSONRegExp(a, b);
  }
};

host.unwrap = (value) => {
  if (typeof value === "bigint") return NumberLong(value)[PARTS];
  if (value instanceof Map) return ["object", Object.fromEntries(value)];
  return unwrap(value);
};

Object.assign(globalThis, { Double, Code, BSONRegExp, UUID, bsonsize: host.size });
Object.assign(globalThis, { Long: NumberLong, Int32: NumberInt, Decimal128: NumberDecimal, Binary: BinData });

/** @param {any} [time] Unlike the server's, it takes a date or a number too, and cuts a fraction short. */
globalThis.ISODate = function (time = new Date()) {
  return typeof time === "string" ? ISODate(time.replace(/(\.\d{3})\d+/, "$1")) : new Date(time);
};
