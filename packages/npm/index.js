// Starts the pulkdb server that this package holds. index.d.ts describes the interface.
"use strict";

const { spawn } = require("node:child_process");
const path = require("node:path");
const readline = require("node:readline");

const binary = path.join(__dirname, "native", "bin", "pulkdb");

/** @type {Set<import("node:child_process").ChildProcess>} */
const running = new Set();
process.on("exit", () => running.forEach((child) => child.kill()));

/**
 * @param {import("./index").Options} [options]
 * @returns {Promise<import("./index").Server>}
 */
async function start({ seed, dbpath, port = 0, flags = [] } = {}) {
  if (flags.some((flag) => /^--(logpath|fork)(=|$)/.test(flag))) {
    throw new Error("--logpath and --fork hide the line that says the server is ready");
  }
  const storage = dbpath === undefined ? "--storageEngine=inMemory" : `--dbpath=${dbpath}`;
  const seeding = seed === undefined ? [] : [`--seed=${seed}`];
  const words = [`--port=${port}`, "--logpath=", storage, ...seeding, ...flags];
  const child = spawn(binary, words, { stdio: ["ignore", "pipe", "pipe"] });
  running.add(child);
  const closed = new Promise((resolve) => child.on("close", resolve)).then(() => void running.delete(child));
  const address = await announcement(child);

  const handles = [child, child.stdout, child.stderr];
  handles.forEach((handle) => handle.unref());
  const stop = () => {
    if (running.has(child)) handles.forEach((handle) => handle.ref());
    child.kill();
    return closed;
  };
  return { uri: address.uri, port: address.port, stop, [Symbol.asyncDispose]: stop };
}

/**
 * Where the server says that it listens. The log is read to its end, since a server stalls on a full pipe.
 * @param {import("node:child_process").ChildProcessByStdio<null, import("node:net").Socket, import("node:net").Socket>} child
 * @returns {Promise<{uri: string, port: number}>}
 */
function announcement(child) {
  return new Promise((resolve, reject) => {
    let complaint = "";
    child.stderr.setEncoding("utf8").on("data", (text) => (complaint += text));
    readline.createInterface(child.stdout).on("line", (line) => {
      if (line.includes('"msg":"Waiting for connections"')) resolve(JSON.parse(line).attr);
    });
    child.on("error", reject);
    child.on("close", (code, signal) => reject(new Error(complaint.trim() || `pulkdb ended with ${signal ?? code}`)));
  });
}

module.exports = { binary, start };
