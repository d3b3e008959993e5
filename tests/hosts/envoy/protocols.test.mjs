// The corners of HTTP: interim responses, upgrades, and Envoy's own timeouts.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { after, test } from "node:test";
import { listen, managerOf, routesOf, send, startProxy } from "./harness.mjs";

/** What a server does with each handshake, in order. */
let handshakes = [];
const sockets = createServer().on("upgrade", (_, socket) => handshakes.shift()(socket.on("error", Boolean)));
const UPGRADE = { headers: { connection: "upgrade", upgrade: "websocket" } };

const retry = { waitDuration: "1ms" };
const timed = { circuitBreaker: {}, timeLimiter: { timeoutDuration: "1s" } };
const address = await listen(sockets);
const proxy = await startProxy(
  {
    plain: { retry },
    tunnel: { retry, circuitBreaker: {}, bulkhead: { maxConcurrentCalls: 1 } },
    deaf: timed,
    idle: { circuitBreaker: {}, fallback: { body: "stand-in" } },
  },
  {
    backends: { tunnel: address, deaf: address },
    edit({ static_resources: { listeners } }) {
      for (const listener of listeners) managerOf(listener).upgrade_configs = [{ upgrade_type: "websocket" }];
      routesOf(listeners[0]).find(({ match }) => match.prefix === "/idle/").route.idle_timeout = "1s";
    },
  },
);
after(proxy.finish);

test("a request that expects 100 Continue is retried", async () => {
  const put = { method: "PUT", headers: { expect: "100-continue" }, body: "data" };
  const { status, seen } = await proxy.call("plain", [503, "reset", 200], put);
  assert.deepEqual([status, String(seen[2].body)], [200, "data"]);
});

test("after early hints the router does not retry, and the client gets the response as it was", async () => {
  const hinting = (response) =>
    response.writeEarlyHints({ link: "</a>; rel=preload" }, () => response.writeHead(503).end("busy"));
  const { status, text, headers, seen } = await proxy.call("plain", [hinting, 200]);
  assert.deepEqual([status, text, seen.length], [503, "busy", 1]);
  assert.doesNotMatch(Object.keys(headers).join(), /x-tripline/);
});

test("a WebSocket's handshake is retried, and its slot is held until it closes", async () => {
  handshakes = [
    (socket) => socket.end("HTTP/1.1 503 Busy\r\ncontent-length: 0\r\n\r\n"),
    (socket) => {
      socket.write("HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
      socket.pipe(socket);
    },
  ];
  const outgoing = request(`${proxy.url}/tunnel/`, UPGRADE).end();
  outgoing.on("response", ({ statusCode }) => outgoing.destroy(new Error(`got ${statusCode}`)));
  const [, socket] = await once(outgoing, "upgrade");
  socket.write("echo");
  assert.equal(String(await once(socket, "data")), "echo");
  assert.equal((await send(`${proxy.url}/tunnel/`, UPGRADE)).code, "BULKHEAD_FULL");
  socket.destroy();
  await proxy.untilFree("tunnel", 1);
  await proxy.untilJudged("tunnel", "successful", 1);
});

test("a handshake that gets no answer is the backend's failure", async () => {
  handshakes = [() => {}];
  assert.equal((await send(`${proxy.url}/deaf/`, UPGRADE)).code, "TIMEOUT");
  await proxy.untilJudged("deaf", "failed", 1);
});

test("Envoy's idle timeout is a failure, unless it is the client that stalls", async () => {
  const stalling = { method: "PUT", body: (outgoing) => outgoing.write("a") };
  const [hung, stalled] = await Promise.all([
    proxy.call("idle", ["hang"]),
    proxy.call("idle", [200], stalling),
  ]);
  assert.deepEqual([hung.text, stalled.status], ["stand-in", 408]);
  await proxy.untilJudged("idle", "failed", 1);
  await proxy.untilJudged("idle", "ignored", 1);
});

test("Envoy's idle timeout cuts short neither a longer time limit nor a call with attempts left", async (t) => {
  const policies = {
    long: { timeLimiter: { timeoutDuration: "10h" } },
    again: { retry, circuitBreaker: {} },
    endless: { retry: { maxAttempts: 1_000 }, timeLimiter: { totalDuration: "876000h" } },
  };
  // Five minutes become a second.
  const edit = ({ static_resources: { listeners } }) => {
    for (const listener of listeners) managerOf(listener).stream_idle_timeout = "1s";
    const shortened = (span) => `${Math.ceil(Number.parseInt(span, 10) / 300)}s`;
    for (const { route } of listeners.flatMap(routesOf).filter(({ match }) => match.prefix !== "/endless/")) {
      route.idle_timeout = shortened(route.idle_timeout);
      if (route.retry_policy)
        route.retry_policy.per_try_idle_timeout = shortened(route.retry_policy.per_try_idle_timeout);
    }
  };
  const hurried = await startProxy(policies, { edit });
  t.after(hurried.finish);
  const [long, again] = await Promise.all([
    hurried.call("long", [(response) => setTimeout(() => response.end(), 1_500)]),
    hurried.call("again", ["hang", 200, 200]),
  ]);
  assert.deepEqual([long.status, again.status], [200, 200]);
});
