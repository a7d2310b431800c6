// Printing values as mongosh does.

const LINE_WIDTH = 80;
/** A value goes on one line only if it has fewer levels than this inside it. */
const INLINE_LEVELS = 3;

/** The method by which the shell's own objects say what to print in their place. */
const PRINTED = Symbol("printed");

/** @type {(text: string) => string} */
const quote = (text) => {
  const mark = ["'", '"', "`"].find((candidate) => !text.includes(candidate)) ?? "'";
  return mark + JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"').replaceAll(mark, `\\${mark}`) + mark;
};

/** @type {Record<string, (value: any) => string>} */
const notations = {
  objectId: (id) => `ObjectId('${first(id)}')`,
  long: (n) => `Long('${first(n)}')`,
  int: (n) => `Int32(${first(n)})`,
  double: (n) => `Double(${first(n)})`,
  decimal: (n) => `Decimal128('${first(n)}')`,
  timestamp: ({ t, i }) => `Timestamp({ t: ${t}, i: ${i} })`,
  regex: ({ pattern, options }) => `BSONRegExp(${quote(pattern)}, '${options}')`,
  dbPointer: (pointer) => `DBPointer(${quote(first(pointer))}, ObjectId('${second(pointer)}'))`,
  javascript: ({ code, scope }) => `Code(${quote(code)}${scope ? `, ${inspect(scope)}` : ""})`,
  minKey: () => "MinKey()",
  maxKey: () => "MaxKey()",
  binData: (data) => {
    if (isUuid(data)) return `UUID('${withDashes(data.hex())}')`;
    return second(data) === 5 ? `MD5('${data.hex()}')` : `Binary.createFromBase64('${first(data)}', ${second(data)})`;
  },
};

/**
 * A value that has no fields to list; undefined for any other.
 * @type {(value: any) => string | undefined}
 */
const inspectLeaf = (value) => {
  if (typeof value === "string") return quote(value);
  if (typeof value === "bigint") return `${value}n`;
  if (Object(value) !== value) return Object.is(value, -0) ? "-0" : String(value);
  const type = bsonType(value);
  if (type) return notations[type](value);
  if (typeof value === "function") return value.name ? `[Function: ${value.name}]` : "[Function (anonymous)]";
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? "Invalid Date" : `ISODate('${value.toISOString()}')`;
  if (value instanceof RegExp || value instanceof Error) return String(value);
  return value instanceof DBRef ? `DBRef(${Object.values(value).map((part) => inspect(part)).join(", ")})` : undefined;
};

/**
 * The brackets and the labelled items of an array, map, set or object.
 * @type {(value: any) => [string, string, [string, unknown][]]}
 */
const container = (value) => {
  if (Array.isArray(value)) return ["[", "]", Array.from(value, (item) => ["", item])];
  if (value instanceof Set) return [`Set(${value.size}) {`, "}", Array.from(value, (item) => ["", item])];
  if (value instanceof Map) return [`Map(${value.size}) {`, "}", Array.from(value, ([key, item]) => [`${inspect(key)} => `, item])];
  return ["{", "}", Object.entries(value).map(([key, item]) => [`${/^[a-z_]\w*$/i.test(key) ? key : quote(key)}: `, item])];
};

/** @type {(root: unknown, levels?: number) => string} */
const inspect = (root, levels = INLINE_LEVELS) => {
  /** @type {unknown[]} */
  const ancestors = [];
  let latestDepth = 0;
  /** @type {(value: any) => string} */
  const write = (value) => {
    if (value?.[PRINTED]) return show(value);
    const leaf = ancestors.includes(value) ? "[Circular]" : inspectLeaf(value);
    if (leaf !== undefined) return leaf;
    const [open, close, labelled] = container(value);
    if (!labelled.length) return open + close;
    const depth = (latestDepth = ancestors.push(value) - 1);
    const items = labelled.map(([label, item]) => label + write(item));
    ancestors.pop();
    const line = `${open} ${items.join(", ")} ${close}`;
    const fits = line.length + 2 * depth + 9 <= LINE_WIDTH && !line.includes("\n");
    if (fits && latestDepth - depth < levels) return line;
    const indent = `\n${"  ".repeat(depth)}`;
    return `${open}${indent}  ${items.join(`,${indent}  `)}${indent}${close}`;
  };
  return write(root);
};

/**
 * A value as `print` writes it: a string is not quoted.
 * @type {(value: any, levels?: number) => string}
 */
const show = (value, levels) => {
  const shown = value?.[PRINTED] ? value[PRINTED]() : value;
  return typeof shown === "string" ? shown : inspect(shown, levels);
};

/** @type {(values: unknown[], levels?: number) => string} */
const toLine = (values, levels) => `${values.map((value) => show(value, levels)).join(" ")}\n`;

/** @type {(...values: unknown[]) => void} */
const print = (...values) => host.print(toLine(values));

/** @type {(...values: unknown[]) => void} */
const printError = (...values) => host.printError(toLine(values));

Object.assign(globalThis, {
  print,
  /** @type {(...values: unknown[]) => void} */
  printjson: (...values) => host.print(toLine(values, 0)),
  console: { log: print, info: print, debug: print, dir: print, warn: printError, error: printError },
});
