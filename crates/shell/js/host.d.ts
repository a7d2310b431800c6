// What src/host.rs adds to `host`.

/** A BSON document, a command's options or its reply. */
type Doc = Record<string, any>;

/** An open connection. */
interface Link {
  host: string;
  /** The address's database, if it has one. */
  database?: string;
  send(database: string, command: Doc): Doc;
  authenticate(database: string, user?: string, password?: string, mechanism?: string): void;
}

/** What the command line asks for. */
interface Plan {
  connect: boolean;
  scripts: string[];
  files: string[];
  readInput: boolean;
  prompt: boolean;
  json?: "canonical" | "relaxed";
}

interface Host {
  connect(address: string | undefined): Link;
  evaluate(source: string, name: string): unknown;
  /** Waits for a value if it is a promise. */
  settle(value: unknown): unknown;
  print(text: string): void;
  printError(text: string): void;
  readFile(path: string): string;
  readLine(): string | undefined;
  absolute(path: string): string;
  exit(code: number): never;
  version: string;
  environment: Record<string, string>;
}
