// For the HTTP tests: real servers on loopback, the rules that every client obeys, and the samples of the docs.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdir, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

export async function until(holds, what = String(holds)) {
  for (const deadline = Date.now() + 30_000; !holds(); await sleep(2)) {
    assert.ok(Date.now() < deadline, `never came true: ${what}`);
  }
}

/** Lets the sockets do what they can, for tests of what must not happen. */
export async function turns(count) {
  for (let turn = 0; turn < count; turn++) await sleep(2);
}

/** Serves for the length of a test, and gives the URL. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/**
 * Answers each request with the next reply, and then keeps to the last. A reply is a status,
 * `[status, headers, body]` or a function of the response. A request is listed once its body has arrived.
 */
export async function upstream(t, ...replies) {
  const requests = [];
  const server = createServer((request, response) => {
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      const { method, url: path, headers } = request;
      const seen = {
        method,
        path,
        headers,
        body: Buffer.concat(chunks).toString(),
        response,
        isClosed: false,
      };
      response.on("close", () => {
        seen.isClosed = true;
      });
      const reply = replies[Math.min(requests.push(seen), replies.length) - 1];
      if (typeof reply === "function") return reply(response);
      const [status, fields = {}, body = `reply ${requests.length}`] = [reply].flat();
      response.writeHead(status, fields).end(body);
    });
  });
  return { url: await listen(t, server), requests, server };
}

export const silence = () => {};
export const reset = (response) => response.socket.destroy();
/** Sends the headers and the start of a body that never ends. */
export const endless = (status) => (response) => response.writeHead(status).write("start");
export const brokenBody = (response) => response.writeHead(200).write("start", () => reset(response));

/** A URL where nobody listens. The port is a connection's own end, so no other server can be given it. */
export async function refusedUrl() {
  const server = createTcpServer((socket) => socket.unref()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const socket = connect({ host: "127.0.0.1", port: server.address().port, localAddress: "127.0.0.1" });
  await Promise.all([once(socket, "connect"), once(server, "connection")]);
  server.close();
  return `http://127.0.0.1:${socket.unref().localPort}`;
}

export const RETRY = { retry: { maxAttempts: 3, waitDuration: 0 }, circuitBreaker: {} };

/** The breaker's window, as `[calls, failures]`. */
export function windowOf(policy) {
  const { bufferedCalls, failedCalls } = policy.snapshot();
  return [bufferedCalls, failedCalls];
}

export const nextEvent = (policy, name) => new Promise((resolve) => policy.on(name, resolve));

/** A status that the upstream always gives, the attempts under `RETRY`, and the window afterwards. */
export const STATUS_RULES = [
  ...[200, 204, 304, 400, 401, 404, 409].map((status) => [status, 1, [1, 0]]),
  ...[408, 429].map((status) => [status, 3, [0, 0]]),
  ...[500, 502, 503, 504].map((status) => [status, 3, [3, 3]]),
  ...[501, 505].map((status) => [status, 1, [1, 1]]),
];

/** Imports the first sample under a heading of a page. It lies in the checkout meanwhile, to find its imports. */
export async function sample(heading, page = "docs/clients.md", within = "target") {
  const section = (await readFile(page, "utf8")).split(`# ${heading}\n`)[1];
  await mkdir(within, { recursive: true });
  const folder = await mkdtemp(`${within}/sample-`);
  await writeFile(`${folder}/sample.mjs`, /^```js\n(.*?)^```/ms.exec(section)[1]);
  return import(pathToFileURL(`${folder}/sample.mjs`)).finally(() => rm(folder, { recursive: true }));
}
