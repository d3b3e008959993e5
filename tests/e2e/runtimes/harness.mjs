// Running consumers of the package in a folder outside the checkout.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { cp, mkdtemp, realpath } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { promisify, stripVTControlCharacters } from "node:util";

/** What consumer/common/scenario.mjs returns without an upstream. */
export const OFFLINE_RESULT = {
  breaker: { codes: ["UNKNOWN", "UNKNOWN", "CIRCUIT_BREAKER_OPEN"], state: "OPEN" },
  retry: { attempts: 3 },
  timeout: { code: "TIMEOUT", policy: "délai", typed: true, aborted: true },
  stream: { items: [2], ending: "TIMEOUT" },
};
export const RESULT = {
  ...OFFLINE_RESULT,
  fetch: { status: 200, body: "recovered" },
  body: { texts: ["start, end", "start, end"], isKept: true, slots: [1, 0], stalled: "TIMEOUT" },
};
/** What consumer/common/uploads.mjs returns. */
export const UPLOADS_RESULT = { whole: ["a", 1], broken: ["UNKNOWN", 0], stalled: ["TIMEOUT", 0] };

// With NODE_TEST_CONTEXT, a nested node:test would report to our runner in its private format.
const { NODE_TEST_CONTEXT, ...inherited } = process.env;
const ENV = {
  ...inherited,
  DENO_NO_UPDATE_CHECK: "1",
  DO_NOT_TRACK: "1",
  NEXT_TELEMETRY_DISABLED: "1",
  NO_COLOR: "1",
};

/** A path that `cargo xtask e2e` provides. */
export function provided(variable) {
  assert.ok(process.env[variable], `${variable} is not set: run this through \`cargo xtask e2e runtimes\``);
  return process.env[variable];
}

const scratch = await realpath(await mkdtemp(join(tmpdir(), "tripline-runtimes-")));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

export const emptyFolder = () => mkdtemp(join(scratch, "consumer-"));

export async function copyOfConsumer() {
  const folder = await emptyFolder();
  await cp(fileURLToPath(new URL("consumer", import.meta.url)), folder, { recursive: true });
  return folder;
}

/** Runs a program to its end, and fails with all that it printed unless it succeeded. */
export async function run([program, ...args], { cwd, env, timeout = 240_000 }) {
  try {
    return await promisify(execFile)(program, args, {
      cwd,
      env: { ...ENV, ...env },
      timeout,
      maxBuffer: 1e8,
    });
  } catch (error) {
    assert.fail(`${error.message}\n${error.stdout}`);
  }
}

/** Starts a server for the length of a test. `portPattern` finds the port in what it prints. */
export function serve(t, [program, ...args], { cwd, portPattern }) {
  const child = spawn(program, args, { cwd, env: ENV, stdio: ["ignore", "pipe", "pipe", "pipe"] });
  const exited = once(child, "exit");
  t.after(() => {
    child.kill("SIGKILL");
    return exited;
  });
  let printed = "";
  return new Promise((resolve, reject) => {
    for (const stream of child.stdio.slice(1)) {
      stream.setEncoding("utf8").on("data", (text) => {
        printed += stripVTControlCharacters(text);
        const port = portPattern.exec(printed)?.[1];
        if (port) resolve({ url: `http://127.0.0.1:${port}`, printed: () => printed });
      });
    }
    exited.then(() => reject(new Error(`${program} ended before it listened:\n${printed}`)), reject);
  });
}

/** Serves `handler` on loopback until the process ends, and returns its URL. */
export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Answers /slow after a moment, /echo with what it was sent, and any other path with a 503 the first time. */
export function startUpstream() {
  const seen = new Set();
  const open = [];
  const JSON_TYPE = { "content-type": "application/json", "cache-control": "no-store" };
  return listen((request, response) => {
    response.setHeader("access-control-allow-origin", "*");
    if (request.url === "/slow") return setTimeout(() => response.end(), 50);
    if (request.url === "/moved") return response.writeHead(302, { location: "/open" }).end();
    // Without a type, a browser holds the headers back until it has guessed one.
    if (request.url === "/open")
      return open.push(response.writeHead(200, JSON_TYPE)) && response.write("start");
    if (request.url === "/close") {
      for (const other of open.splice(0)) other.end(", end");
      return response.end();
    }
    if (request.url === "/echo") {
      const length = request.headers["content-length"];
      return text(request).then(
        (body) => response.end(JSON.stringify({ length, body })),
        () => {},
      );
    }
    if (seen.has(request.url)) return response.end("recovered");
    seen.add(request.url);
    response.writeHead(503).end("busy");
  });
}

export async function getJson(url, init) {
  const response = await fetch(url, { ...init, signal: AbortSignal.timeout(60_000) });
  const body = await response.text();
  assert.equal(response.status, 200, body);
  return JSON.parse(body);
}
