// Extended JSON, version 2.

/** @type {(number: number, relaxed: boolean) => unknown} */
const serializeDouble = (number, relaxed) => {
  if (relaxed && Number.isFinite(number)) return number;
  return { $numberDouble: Object.is(number, -0) ? "-0.0" : Number.isInteger(number) ? number.toFixed(1) : String(number) };
};

/** @type {Record<string, (relaxed: boolean, first: any, second: any) => unknown>} */
const serializers = {
  int: (relaxed, n) => (relaxed ? n : { $numberInt: String(n) }),
  long: (relaxed, n) => (relaxed && Number.isSafeInteger(Number(n)) ? Number(n) : { $numberLong: String(n) }),
  double: (relaxed, n) => serializeDouble(n, relaxed),
  decimal: (_, $numberDecimal) => ({ $numberDecimal }),
  objectId: (_, $oid) => ({ $oid }),
  binData: (_, base64, subtype) => ({ $binary: { base64, subType: toHex([subtype]) } }),
  timestamp: (_, t, i) => ({ $timestamp: { t, i } }),
  regex: (_, pattern, options) => ({ $regularExpression: { pattern, options } }),
  dbPointer: (_, $ref, $oid) => ({ $dbPointer: { $ref, $id: { $oid } } }),
  javascript: (relaxed, $code, scope) => ({ $code, ...(scope && { $scope: serialize(scope, relaxed) }) }),
  object: (relaxed, fields) => serialize(fields, relaxed),
  minKey: () => ({ $minKey: 1 }),
  maxKey: () => ({ $maxKey: 1 }),
  date: (relaxed, time) => {
    const readable = relaxed && time >= 0 && time < Date.UTC(10000, 0);
    return { $date: readable ? new Date(time).toISOString().replace(".000", "") : { $numberLong: String(time) } };
  },
};

/** @type {(object: Doc, change: (value: any) => unknown) => Doc} */
const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

/** @type {(value: any, relaxed: boolean) => unknown} */
const serialize = (value, relaxed) => {
  if (value === null || value === undefined) return null;
  if (typeof value === "number") return serializers[Object.is(value | 0, value) ? "int" : "double"](relaxed, value, null);
  if (Array.isArray(value)) return value.map((item) => serialize(item, relaxed));
  const parts = host.unwrap(value);
  if (parts) return serializers[parts[0]](relaxed, parts[1], parts[2]);
  return typeof value === "object" ? mapValues(value, (field) => serialize(field, relaxed)) : value;
};

/** @type {Record<string, (value: any, relaxed: boolean, whole: Doc) => unknown>} */
const deserializers = {
  $oid: (hex) => ObjectId(hex),
  $numberInt: (text, relaxed) => (relaxed ? Number(text) : NumberInt(text)),
  $numberLong: (text, relaxed) => (relaxed && Number.isSafeInteger(Number(text)) ? Number(text) : NumberLong(text)),
  $numberDouble: (text, relaxed) => (relaxed ? Number(text) : Double(text)),
  $numberDecimal: (text) => NumberDecimal(text),
  $date: (date) => new Date(date.$numberLong ? Number(date.$numberLong) : date),
  $binary: ({ base64, subType }) => BinData(parseInt(subType, 16), base64),
  $uuid: (text) => UUID(text),
  $timestamp: (parts) => Timestamp(parts),
  $regularExpression: ({ pattern, options }) => BSONRegExp(pattern, options),
  $dbPointer: ({ $ref, $id }) => DBPointer($ref, $id.$oid),
  $code: (code, relaxed, { $scope }) => Code(code, $scope && deserialize($scope, relaxed)),
  $symbol: (text) => text,
  $undefined: () => null,
  $minKey: () => MinKey,
  $maxKey: () => MaxKey,
};

/** @type {(value: any, relaxed: boolean) => any} */
const deserialize = (value, relaxed) => {
  if (value === null || typeof value !== "object" || host.unwrap(value)) return value;
  if (Array.isArray(value)) return value.map((item) => deserialize(item, relaxed));
  const wrapper = Object.keys(value).find((name) => Object.hasOwn(deserializers, name));
  return wrapper ? deserializers[wrapper](value[wrapper], relaxed, value) : mapValues(value, (field) => deserialize(field, relaxed));
};

/** @type {(options?: Doc) => boolean} */
const isRelaxed = (options) => options?.relaxed !== false;

const EJSON = {
  /** @type {(value: unknown, options?: Doc) => unknown} */
  serialize: (value, options) => serialize(value, isRelaxed(options)),
  /** @type {(value: unknown, options?: Doc) => unknown} */
  deserialize: (value, options) => deserialize(value, isRelaxed(options)),
  /** @type {(text: string, options?: Doc) => unknown} */
  parse: (text, options) => deserialize(JSON.parse(text.replace(/^\ufeff/, "")), isRelaxed(options)),
  /**
   * The options may take the place of the replacer or the indentation.
   * @type {(value: unknown, ...rest: any[]) => string}
   */
  stringify: (value, ...rest) => {
    const options = rest.find((argument) => argument && typeof argument === "object" && !Array.isArray(argument));
    return JSON.stringify(serialize(value, isRelaxed(options)), rest[0], rest[1]);
  },
};

Object.assign(globalThis, { EJSON });
