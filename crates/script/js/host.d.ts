// What Rust and a prelude give each other. The Rust side is src/natives.rs and src/convert.rs.

/** A BSON type's name and its contents, as a value crosses between Rust and JavaScript. */
type Parts = [type: string, first?: any, second?: any];

interface Host {
  /** Throws an error that keeps MongoDB's `code` if nothing catches it. */
  fail(code: number, message: string): never;
  newObjectId(): string;
  newUuid(): string;
  decimalFromText(text: string): string | undefined;
  decimalFromNumber(number: number): string;
  encodeBase64(bytes: number[]): string;
  decodeBase64(text: string): number[] | undefined;
  md5(text: string): string;
  size(value: unknown): number;
  compare(a: unknown, b: unknown): number;
  sleep(milliseconds: number): void;
  /** Only in the server. */
  emit(...keyAndValue: unknown[]): void;

  // Set by the prelude.
  wrap(...parts: Parts): unknown;
  unwrap(value: unknown): Parts | undefined;
  documentPrototype: object;
  partsKey: symbol;
}

declare const host: Host;
