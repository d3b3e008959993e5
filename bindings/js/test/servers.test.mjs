// The server recipes of the docs, run as they are printed.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { test } from "node:test";
import express from "express";
import { httpReply } from "tripline";
import { manualPolicy, rejectionOf } from "./manual.mjs";
import { listen, sample, upstream } from "./support.mjs";

const { policy } = manualPolicy({ circuitBreaker: { waitDurationInOpenState: "10s" } });
policy.transitionTo("OPEN");
const refused = () => policy.execute(() => "unreachable");
const broken = () => Promise.reject(new Error("a bug"));

async function fastifyClient(t, app) {
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  t.after(() => {
    app.server.closeAllConnections();
    return app.close();
  });
  return (path, init) => fetch(url + path, init);
}

const SERVERS = {
  Fastify: (t, { app }) => fastifyClient(t, app.get("/refused", refused).get("/broken", broken)),
  Express: async (t, { onError }) => {
    const app = express().set("env", "test").get("/refused", refused).get("/broken", broken).use(onError);
    const url = await listen(t, createServer(app));
    return (path) => fetch(url + path);
  },
  Hono: (t, { app }) => {
    t.mock.method(console, "error", () => {});
    return app.get("/refused", refused).get("/broken", broken).request;
  },
};

for (const [name, start] of Object.entries(SERVERS)) {
  test(`${name} answers a refusal with the common reply, and leaves other errors alone`, async (t) => {
    const get = await start(t, await sample(name, "docs/servers.md"));
    const response = await get("/refused");
    assert.deepEqual(
      [response.status, await response.text()],
      [503, httpReply(await rejectionOf(refused())).body],
    );
    assert.match(response.headers.get("content-type"), /^application\/problem\+json/);
    assert.equal(response.headers.get("x-tripline-error"), "CIRCUIT_BREAKER_OPEN");
    assert.equal(response.headers.get("retry-after"), "11");
    assert.equal((await get("/broken")).status, 500);
  });
}

test("the proxy retries what is safe, and answers for an open breaker", async (t) => {
  const { url, requests } = await upstream(t, 503, 200, 503, 200, 503);
  const send = await fastifyClient(t, (await sample("@fastify/http-proxy")).gateway(url));
  assert.equal(await (await send("/a")).text(), "reply 2");
  assert.equal(await (await send("/b", { method: "PUT", body: new Blob(["order"]) })).text(), "reply 4");
  assert.deepEqual([requests[2].body, requests[3].body], ["order", "order"]);

  const post = () => send("/c", { method: "POST", body: "pay", headers: { "idempotency-key": "7" } });
  let response = await post();
  for (let count = 5; !response.headers.has("x-tripline-error"); count++) {
    assert.equal(await response.text(), `reply ${count}`);
    assert.ok(count < 100, "the breaker never opened");
    response = await post();
  }
  const { status, code, policy } = await response.json();
  assert.deepEqual([status, code, policy], [503, "CIRCUIT_BREAKER_OPEN", "backend"]);
});
