/// <reference lib="esnext.disposable" />

export interface Options {
  /** A mongodump directory or JSON files, loaded before the server listens. */
  seed?: string;
  /** Keeps the data in this directory instead of in memory. */
  dbpath?: string;
  /** By default, a free one. */
  port?: number;
  /** More of pulkdb's flags. */
  flags?: readonly string[];
}

/** `await using` stops it at the end of the block. */
export interface Server extends AsyncDisposable {
  /** A connection string for any MongoDB driver. */
  readonly uri: string;
  readonly port: number;
  /** Shuts the server down and waits for it. Stopping twice is harmless. */
  stop(): Promise<void>;
}

/** The path of the `pulkdb` program. */
export const binary: string;

/**
 * Starts a server on 127.0.0.1, and resolves once it listens. If it cannot start, the error has its message.
 * The server does not keep Node running, and stops when Node exits.
 */
export function start(options?: Options): Promise<Server>;
