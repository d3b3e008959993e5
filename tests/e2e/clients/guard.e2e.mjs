// `guard` in each framework, on real sockets.

import "reflect-metadata";
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { PassThrough, Readable } from "node:stream";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { getRequestListener } from "@hono/node-server";
import { Controller, Get, Module, Res } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import express from "express";
import Fastify from "fastify";
import { Hono } from "hono";
import { Failover, ManualClock, Policy, Registry } from "tripline";
import { guard } from "tripline/server";
import { listen, manualPolicy, RETRY, until, windowOf } from "./support.mjs";

async function fastifyUrl(t, app) {
  await app.ready();
  return listen(t, app.server);
}

function fastifyWith(add) {
  return (t, guards, route) => {
    const app = Fastify();
    for (const one of guards) add(app, one);
    app.get("/", async (_, reply) => {
      const { status, headers = {}, body } = await route();
      return reply.code(status).headers(headers).send(body);
    });
    return fastifyUrl(t, app);
  };
}

async function nest(t, guards, route, ...adapter) {
  class Routes {
    async get(response) {
      const { status, headers = {}, body } = await route();
      for (const [name, value] of Object.entries(headers)) response.header(name, value);
      response.status(status);
      if (body?.pipe && response.pipe) body.pipe(response);
      else response.send(body);
    }
  }
  Res()(Routes.prototype, "get", 0);
  Get()(Routes.prototype, "get", Object.getOwnPropertyDescriptor(Routes.prototype, "get"));
  Controller()(Routes);
  class App {}
  Module({ controllers: [Routes] })(App);
  const app = await NestFactory.create(App, ...adapter, { logger: false });
  for (const one of guards) app.use(one);
  await app.init();
  await app.getHttpAdapter().getInstance().ready?.();
  return listen(t, app.getHttpServer());
}

/** Each serves `route`, which gives `{ status, headers, body }`, behind the guards, and gives the URL. */
const FRAMEWORKS = {
  Express: (t, guards, route) => {
    const app = express()
      .set("env", "test")
      .use(...guards);
    app.get("/", async (_, response) => {
      const { status, headers = {}, body } = await route();
      response.status(status).set(headers);
      if (body?.pipe) body.pipe(response);
      else response.send(body);
    });
    return listen(t, createServer(app));
  },
  "Fastify's hook": fastifyWith((app, one) => app.addHook("onRequest", one)),
  "Fastify's plugin": fastifyWith((app, one) => app.register(one)),
  Hono: (t, guards, route) => {
    const app = new Hono().use(...guards).onError((_, context) => context.text("a bug", 500));
    app.get("/", async () => {
      const { body, ...init } = await route();
      return new Response(body?.pipe ? Readable.toWeb(body) : body, init);
    });
    return listen(t, createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false })));
  },
  "NestJS on Express": (t, guards, route) => nest(t, guards, route),
  "NestJS on Fastify": (t, guards, route) => nest(t, guards, route, new FastifyAdapter()),
};

const headerOf = (name) => (request) => request.headers?.[name] ?? request.req?.header?.(name);

/** The policy's error code if it answered, and otherwise the status. */
async function ending(url, headers) {
  const response = await fetch(url, { headers });
  await response.text();
  return response.headers.get("x-tripline-error") ?? response.status;
}

/** A route that the test answers. */
function manualRoute() {
  const waiting = [];
  return Object.assign(() => new Promise((resolve) => waiting.push(resolve)), { waiting });
}

const ok = () => ({ status: 200, body: "ok" });
const ONE_SLOT = { circuitBreaker: {}, bulkhead: { maxConcurrentCalls: 1 } };
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

for (const [name, start] of Object.entries(FRAMEWORKS)) {
  describe(name, () => {
    test("a failing route runs once for each request, until the breaker answers for it", async (t) => {
      const { policy } = manualPolicy({
        ...RETRY,
        circuitBreaker: { slidingWindowSize: 3, minimumNumberOfCalls: 3 },
      });
      const replies = [() => ({ status: 404 }), () => ({ status: 503 }), () => assert.fail("a bug")];
      const url = await start(t, [guard(policy)], () => replies.shift()());
      assert.deepEqual([await ending(url), await ending(url), await ending(url)], [404, 503, 500]);
      await until(() => policy.state === "OPEN");
      const refused = await fetch(url);
      assert.deepEqual(
        [refused.status, (await refused.json()).code, refused.headers.get("retry-after")],
        [503, "CIRCUIT_BREAKER_OPEN", "61"],
      );
    });

    test("a route that hangs is a 504, and its late answer does no harm", async (t) => {
      const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
      const route = manualRoute();
      const url = await start(t, [guard(policy)], route);
      const late = ending(url);
      await until(() => route.waiting.length === 1);
      await clock.advance(1000);
      assert.equal(await late, "TIMEOUT");
      route.waiting[0]({ ...ok(), headers: { "x-late": "yes" } });
      const next = ending(url);
      await until(() => route.waiting.length === 2);
      route.waiting[1](ok());
      assert.equal(await next, 200);
      await until(() => windowOf(policy).join() === "2,1");
    });

    test("a streamed response outlives the timeout, and holds its slot until it ends", async (t) => {
      const { policy, clock } = manualPolicy({ ...ONE_SLOT, timeLimiter: {} });
      const body = new PassThrough();
      body.write("data: 1\n\n");
      const url = await start(t, [guard(policy)], () => ({
        status: 200,
        headers: { "content-type": "text/event-stream" },
        body,
      }));
      const response = await fetch(url);
      await clock.advance(120_000);
      assert.equal(await ending(url), "BULKHEAD_FULL");
      body.end("data: 2\n\n");
      assert.equal(await response.text(), "data: 1\n\ndata: 2\n\n");
      await until(() => policy.snapshot().concurrentCalls === 0);
      assert.deepEqual(windowOf(policy), [1, 0]);
    });

    test("a body that stalls is cut off, and is one failure", async (t) => {
      const { policy, clock } = manualPolicy({ ...ONE_SLOT, timeLimiter: { idleTimeout: "5s" } });
      const body = new PassThrough();
      body.write("[1,");
      const response = await fetch(await start(t, [guard(policy)], () => ({ status: 200, body })));
      await clock.advance(5000);
      await assert.rejects(response.text());
      assert.deepEqual([windowOf(policy), policy.snapshot().concurrentCalls], [[1, 1], 0]);
    });

    test("a client that leaves frees its slot or its place in the queue, and is no failure", async (t) => {
      const { policy } = manualPolicy({ ...ONE_SLOT, bulkhead: { maxConcurrentCalls: 1, queueCapacity: 1 } });
      const route = manualRoute();
      const url = await start(t, [guard(policy)], route);
      const leave = () =>
        request(url)
          .on("error", () => {})
          .end();
      const running = leave();
      await until(() => route.waiting.length === 1);
      const queued = leave();
      await until(() => policy.snapshot().queuedCalls === 1);
      queued.destroy();
      await until(() => policy.snapshot().queuedCalls === 0);
      running.destroy();
      await until(() => policy.snapshot().concurrentCalls === 0);
      assert.deepEqual([route.waiting.length, windowOf(policy)], [1, [0, 0]]);
    });

    test("an inner guard's refusal is no failure of the outer one", async (t) => {
      const outer = manualPolicy(RETRY).policy;
      const inner = manualPolicy({ bulkhead: { maxConcurrentCalls: 0 } }).policy;
      assert.equal(await ending(await start(t, [guard(outer), guard(inner)], ok)), "BULKHEAD_FULL");
      await until(() => outer.snapshot().concurrentCalls === 0);
      assert.deepEqual(windowOf(outer), [0, 0]);
    });

    test("each key has a limit of its own", async (t) => {
      const rateLimiter = { limitForPeriod: 1, timeoutDuration: 0, limitRefreshPeriod: "1h" };
      const registry = new Registry({ policies: { api: { rateLimiter } } }, { clock: new ManualClock() });
      const url = await start(t, [guard(registry, { name: "api", key: headerOf("x-tenant") })], ok);
      const endings = [];
      for (const tenant of ["a", "a", "b", "", ""]) endings.push(await ending(url, { "x-tenant": tenant }));
      assert.deepEqual(endings, [200, "RATE_LIMITED", 200, 200, "RATE_LIMITED"]);
    });

    test("while the event loop lags, only high requests are served", async (t) => {
      const { policy } = manualPolicy({});
      const refusals = [];
      policy.on("rejected", ({ code }) => refusals.push(code));
      // This runs just before the guard looks at the lag.
      const priority = (request) => block(60) && headerOf("x-priority")(request);
      const url = await start(t, [guard(policy, { priority, maxEventLoopDelay: "10ms" })], ok);
      await sleep(50);
      const endings = [];
      for (const asked of ["low", "urgent", "high"]) endings.push(await ending(url, { "x-priority": asked }));
      assert.deepEqual([endings, refusals.length], [["BULKHEAD_FULL", "BULKHEAD_FULL", 200], 2]);
    });
  });
}

test("a policy's fallback response answers a refusal, and shadow mode refuses nothing", async (t) => {
  const full = { bulkhead: { maxConcurrentCalls: 0 } };
  const get = async (settings) =>
    fetch(await FRAMEWORKS.Express(t, [guard(new Policy("api", settings))], ok));
  assert.equal(await (await get({ ...full, fallback: { body: "[]" } })).text(), "[]");
  assert.equal(await (await get({ ...full, mode: "shadow" })).text(), "ok");
});

test("connections that queue up unaccepted are lag too, although no turn of the loop is long", async (t) => {
  const route = () => block(20) && ok();
  const url = await FRAMEWORKS.Express(
    t,
    [guard(manualPolicy({}).policy, { maxEventLoopDelay: "300ms" })],
    route,
  );
  const endings = await Promise.all(Array.from({ length: 60 }, () => ending(url)));
  assert.deepEqual(new Set(endings), new Set([200, "BULKHEAD_FULL"]));
});

test("a client that uploads slowly is no failure of the route", async (t) => {
  const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: {} });
  const url = await listen(t, createServer(express().set("env", "test").use(guard(policy), express.json())));
  const upload = request(url, {
    method: "POST",
    headers: { "content-type": "application/json", "content-length": 9 },
  });
  const answered = once(
    upload.on("error", () => {}),
    "response",
  );
  upload.write("[");
  await until(() => policy.snapshot().concurrentCalls === 1);
  await clock.advance(1000);
  assert.deepEqual([(await answered)[0].statusCode, windowOf(policy)], [504, [0, 0]]);
});

test("a refusal by an app of the same process is a nested refusal, even as a response", async () => {
  const app = new Hono().use(guard(new Policy("inner", { bulkhead: { maxConcurrentCalls: 0 } })));
  const { policy } = manualPolicy(RETRY);
  assert.deepEqual([(await policy.execute(() => app.request("/"))).status, windowOf(policy)], [503, [0, 0]]);
});

test("options that cannot work are refused at once", () => {
  const policy = new Policy("api");
  assert.throws(() => guard({}), /needs a Policy or a Registry/);
  assert.throws(() => guard(new Failover("api", { a: 1 })), /needs a Policy or a Registry/);
  assert.throws(() => guard(policy, { key: () => "a" }), /of a Registry/);
  assert.throws(() => guard(policy, { priority: "urgent" }), /priority must be/);
  assert.throws(() => guard(policy, { maxEventLoopDelay: "soon" }), /maxEventLoopDelay/);
  assert.throws(() => guard(policy, { maxLag: 1 }), /no option maxLag/);
  assert.throws(() => guard(new Registry({ policies: { api: {} } }), { name: "apj" }), /apj/);
});

test("a key that is a promise, which all tenants would share, is an error", async () => {
  const registry = new Registry({ policies: { server: { rateLimiter: {} } } });
  const app = new Hono().use(guard(registry, { key: async () => "ann" }));
  app.onError((error, context) => context.text(error.message, 500));
  assert.match(await (await app.request("/")).text(), /^key must give a string or a number/);
});

test("its type fits Hono's and Fastify's", () => {
  const options = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --types node".split(" ");
  execFileSync("node_modules/.bin/tsc", [...options, "tests/e2e/clients/guard-types.mts"], {
    stdio: "inherit",
  });
});
