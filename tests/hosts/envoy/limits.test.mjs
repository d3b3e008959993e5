import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:http2";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, routesOf, startProxy, times } from "./harness.mjs";

const one = { maxConcurrentCalls: 1, queueCapacity: 10 };
const retry = { maxAttempts: 2, waitDuration: "1ms" };
const touchy = { slidingWindowSize: 1, waitDurationInOpenState: "1h", slowCallDurationThreshold: "500ms" };
const proxy = await startProxy(
  {
    hundred: { rateLimiter: { limitForPeriod: 100, limitRefreshPeriod: "1h", timeoutDuration: 0 } },
    turns: { rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: "200ms", timeoutDuration: "1m" } },
    ten: { circuitBreaker: { slidingWindowSize: 10 }, bulkhead: { maxConcurrentCalls: 10 } },
    queue: { bulkhead: one },
    retryQueue: { bulkhead: one, retry },
    brief: { bulkhead: { ...one, maxWaitDuration: "50ms" } },
    opening: { bulkhead: one, circuitBreaker: touchy },
    crowd: { bulkhead: { maxConcurrentCalls: 1, queueCapacity: 1_000 }, circuitBreaker: touchy },
    rush: { rateLimiter: { limitForPeriod: 500, limitRefreshPeriod: "1s", timeoutDuration: "1m" } },
    forced: { circuitBreaker: { initialState: "FORCED_OPEN" } },
    uploads: { circuitBreaker: touchy, timeLimiter: { timeoutDuration: "2s" } },
    budget: { retry: { ...retry, budget: { ratio: 0.01, minRetries: 3 } } },
    paced: { retry: { ...retry, retryAfterScope: "policy" } },
    ramp: {
      circuitBreaker: {
        slidingWindowSize: 1,
        waitDurationInOpenState: "10ms",
        permittedNumberOfCallsInHalfOpenState: 1,
        rampUpDuration: "1h",
      },
    },
    adaptive: { bulkhead: { maxConcurrentCalls: 20, adaptive: { minLimit: 2, maxLimit: 20 } } },
  },
  {
    workers: 4,
    edit({ static_resources: { listeners } }) {
      const route = routesOf(listeners[0]).find(({ match }) => match.prefix === "/rush/");
      Object.assign(route, { route: undefined, direct_response: { status: 200 } });
    },
  },
);
after(proxy.finish);

const count = (responses, status) => responses.filter((response) => response.status === status).length;

test("a limit of 100 is 100 on four workers", async () => {
  const responses = await Promise.all(times(300, () => proxy.call("hundred", [200])));
  assert.deepEqual([count(responses, 200), count(responses, 429)], [100, 200]);
  const refused = responses.find((response) => response.status === 429);
  assert.equal(refused.code, "RATE_LIMITED");
  assert.equal(
    Number(refused.headers["retry-after"]),
    Math.ceil(JSON.parse(refused.text).retryAfterMs / 1000),
  );
  const connections = await proxy.page("/stats?filter=^listener.127.*worker_.*downstream_cx_total");
  assert.ok(connections.match(/: [1-9]/g).length > 1, connections);
  await proxy.untilStat("tripline_refusals_total", { name: "hundred", code: "RATE_LIMITED" }, 200);
});

test("calls wait for their turn from the rate limiter", async () => {
  const start = performance.now();
  assert.equal(count(await Promise.all(times(4, () => proxy.call("turns", [200]))), 200), 4);
  assert.ok(performance.now() - start >= 400);
});

test("a full bulkhead refuses, which is no failure of the upstream", async () => {
  const running = times(10, () => proxy.call("ten", ["hang"]));
  for (const call of running) await call.arrived();
  for (const { status, code, seen } of await Promise.all(times(90, () => proxy.call("ten", [200])))) {
    assert.deepEqual([status, code, seen.length], [503, "BULKHEAD_FULL", 0]);
  }
  for (const call of running) call.seen[0].response.end();
  await proxy.untilJudged("ten", "successful", 10);
  await proxy.untilJudged("ten", "failed", 0);
  await proxy.untilFree("ten", 10);
});

test("an open breaker sends nothing upstream, not even the body", async () => {
  const response = await proxy.call("forced", [200], { method: "POST", body: "data" });
  assert.deepEqual([response.status, response.code], [503, "CIRCUIT_BREAKER_OPEN"]);
  await proxy.call("queue", [200]);
  assert.equal(response.seen.length, 0);
});

for (const name of ["queue", "retryQueue"]) {
  test(`${name}: a slot is held to the end of the stream, and a client that left is skipped`, async () => {
    const streaming = proxy.call(name, [(response) => response.write("start")]);
    await once(streaming.outgoing, "response");
    const leaving = proxy.call(name, [200]);
    await proxy.untilQueued(name, 1);
    const body = Buffer.alloc(3 << 20, "x");
    const staying = proxy.call(name, [200], { method: "PUT", body });
    await proxy.untilQueued(name, 2);
    leaving.abort();
    await proxy.untilQueued(name, 1);

    streaming.seen[0].response.end();
    assert.ok((await staying).seen[0].body.equals(body));
    assert.equal(leaving.seen.length, 0);
    await proxy.untilFree(name, 1);
  });

  test(`${name}: one worker's waiters are served in order`, async (t) => {
    const first = proxy.call(name, ["hang"]);
    await first.arrived();
    const session = connect(proxy.url);
    t.after(() => session.destroy());
    const scripts = times(5, () => proxy.upstream.script([200]));
    for (const [index, { id }] of scripts.entries()) {
      session.request({ ":path": `/${name}/${id}` }).resume();
      await proxy.untilQueued(name, index + 1);
    }
    first.abort();
    const arrivals = await eventually(() => scripts.map(({ seen }) => seen[0].at));
    assert.deepEqual(
      arrivals,
      arrivals.toSorted((a, b) => a - b),
    );
    await proxy.untilFree(name, 1);
  });
}

test("waiters are refused when the breaker opens, and the response that opened it still arrives", async (t) => {
  const session = connect(proxy.url);
  t.after(() => session.destroy());
  const script = proxy.upstream.script(["hang"]);
  const ask = async () =>
    (await once(session.request({ ":path": `/opening/${script.id}` }).resume(), "response"))[0];
  const calls = times(3, ask);
  await proxy.untilQueued("opening", 2);
  await eventually(() => script.seen[0].response.writeHead(500, { "content-length": 0 }).end());
  assert.deepEqual(
    (await Promise.all(calls)).map((headers) => headers[":status"]),
    [500, 503, 503],
  );
});

/** Asks on one connection, and so of one worker. Gives the code or status of each response. */
function askAtOnce(t, count, path) {
  const session = connect(proxy.url);
  t.after(() => session.destroy());
  const ask = async () => (await once(session.request({ ":path": path }).resume(), "response"))[0];
  return Promise.all(times(count, () => ask().then((it) => it["x-tripline-error"] ?? it[":status"])));
}

test("a thousand waiters are refused at the same moment", async (t) => {
  const first = proxy.call("crowd", ["hang"]);
  await first.arrived();
  const crowd = askAtOnce(t, 1_000, "/crowd/0");
  await proxy.untilQueued("crowd", 1_000);
  first.seen[0].response.writeHead(500).end();
  assert.deepEqual(new Set(await crowd), new Set(["CIRCUIT_BREAKER_OPEN"]));
});

test("hundreds of calls whose turn comes at the same moment are let through", async (t) => {
  assert.deepEqual(new Set(await askAtOnce(t, 1_500, "/rush/0")), new Set([200]));
});

test("a waiter gives up after maxWaitDuration", async () => {
  const running = proxy.call("brief", ["hang"]);
  await running.arrived();
  const start = performance.now();
  assert.equal((await proxy.call("brief", [200])).code, "BULKHEAD_FULL");
  assert.ok(performance.now() - start >= 50);
  running.abort();
  await proxy.untilFree("brief", 1);
});

test("clients that upload slowly cannot open the breaker", async () => {
  const upload = () =>
    proxy.call("uploads", [200], { method: "PUT", body: (outgoing) => outgoing.write("a") });
  const [stalled, slow, leaving] = times(3, upload);
  await Promise.all([slow.arrived(), leaving.arrived()]);
  await sleep(700);
  slow.outgoing.end();
  leaving.abort();
  assert.equal((await stalled).code, "TIMEOUT");
  await Promise.all([
    slow,
    proxy.untilStat("resilience4j_circuitbreaker_calls_seconds_count", { name: "uploads" }, 3),
  ]);
  await proxy.untilState("uploads", "CLOSED");

  assert.equal((await proxy.call("uploads", ["hang"], { method: "PUT", body: "a" })).code, "TIMEOUT");
  await proxy.untilState("uploads", "OPEN");
});

test("the workers share one retry budget", async () => {
  const responses = await Promise.all(times(30, () => proxy.call("budget", [503, 200])));
  assert.equal(count(responses, 200), 3);
});

test("a server's pause holds back every worker's calls", async () => {
  const told = await proxy.call("paced", [{ status: 429, headers: { "retry-after": "1" } }], {
    method: "POST",
  });
  for (const { status, seen } of await Promise.all(times(8, () => proxy.call("paced", [200])))) {
    assert.equal(status, 200);
    assert.ok(seen[0].at - told.seen[0].at >= 1_000);
  }
});

test("a breaker that has closed ramps up", async () => {
  await proxy.call("ramp", [500]);
  await sleep(20);
  assert.equal((await proxy.call("ramp", [200])).status, 200);
  await proxy.untilState("ramp", "CLOSED");
  const admitted = count(await Promise.all(times(200, () => proxy.call("ramp", [200]))), 200);
  assert.ok(admitted > 0 && admitted < 100, `${admitted} of 200`);
});

test("an adaptive bulkhead shrinks when the upstream slows down", async () => {
  for (let call = 0; call < 60; call++) await proxy.call("adaptive", [200]);
  await eventually(async () => {
    await Promise.all(
      times(20, () => proxy.call("adaptive", [(reply) => setTimeout(() => reply.end(), 400)])),
    );
    assert.ok(
      (await proxy.stat("resilience4j_bulkhead_max_allowed_concurrent_calls", { name: "adaptive" })) < 20,
    );
  });
});
