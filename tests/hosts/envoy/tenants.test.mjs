// Keys, priorities and costs.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startProxy, steadily, tally, times } from "./harness.mjs";

const key = { header: "x-tenant" };
const priority = { header: "x-priority" };
const hourly = (limitForPeriod) => ({ limitForPeriod, limitRefreshPeriod: "1h", timeoutDuration: 0 });
const proxy = await startProxy(
  {
    limited: { rateLimiter: hourly(5), proxy: { key } },
    tripped: { circuitBreaker: { slidingWindowSize: 2, waitDurationInOpenState: "1h" }, proxy: { key } },
    slots: { bulkhead: { maxConcurrentCalls: 1, queueCapacity: 1 }, proxy: { key } },
    addresses: { rateLimiter: hourly(2), proxy: { key: "clientAddress" } },
    full: { rateLimiter: hourly(2), proxy: { key, maxKeys: 20 } },
    brief: { rateLimiter: { ...hourly(1), limitRefreshPeriod: "200ms" }, proxy: { key, maxKeys: 20 } },
    ranked: { bulkhead: { maxConcurrentCalls: 1, queueCapacity: 3 }, proxy: { priority } },
    reserved: { rateLimiter: hourly(10), proxy: { priority } },
    costly: { costLimiter: hourly(100), proxy: { cost: { header: "x-tokens" } } },
    leavers: { rateLimiter: { limitForPeriod: 10, limitRefreshPeriod: "1s", timeoutDuration: "5s" } },
    queued: {
      rateLimiter: { limitForPeriod: 3, limitRefreshPeriod: "500ms", timeoutDuration: "1m" },
      bulkhead: { maxConcurrentCalls: 1, queueCapacity: 20 },
    },
  },
  { workers: 4 },
);
after(proxy.finish);

const ending = ({ code, status }) => code ?? status;
const as = (tenant) => ({ headers: { "x-tenant": tenant } });
const endings = async (count, call) => tally((await Promise.all(times(count, call))).map(ending));

describe("tenants", { concurrency: true }, () => {
  test("each key has its own limit, exact on four workers, and requests without one share another", async () => {
    for (const options of [as("a"), as("b"), as("\xff".repeat(5_000)), {}]) {
      assert.deepEqual(await endings(20, () => proxy.call("limited", [200], options)), {
        200: 5,
        RATE_LIMITED: 15,
      });
    }
    assert.equal(ending(await proxy.call("limited", [200], as(""))), "RATE_LIMITED");
    await proxy.untilStat("tripline_refusals_total", { name: "limited" }, 61);
    await proxy.untilStat("tripline_keys", { name: "limited" }, 3);
  });

  test("one key's open breaker refuses only that key, and shows in the log and the stats", async () => {
    for (let turn = 0; turn < 2; turn++) await proxy.call("tripped", [500], as("sick"));
    assert.deepEqual(await endings(8, () => proxy.call("tripped", [200], as("sick"))), {
      CIRCUIT_BREAKER_OPEN: 8,
    });
    assert.deepEqual(await endings(8, () => proxy.call("tripped", [200], as("well"))), { 200: 8 });
    await proxy.untilLogged(/tripped\[sick\]: circuit breaker went from CLOSED to OPEN/);
    await proxy.untilStat("tripline_open_circuitbreakers", { name: "tripped" }, 1);
    await proxy.untilState("tripped", "OPEN");
  });

  test("each key has its own slots and queue", async () => {
    const running = proxy.call("slots", ["hang"], as("a"));
    await running.arrived();
    const waiting = times(2, () => proxy.call("slots", [200], as("a")));
    assert.equal(ending(await Promise.race(waiting)), "BULKHEAD_FULL");
    assert.equal(ending(await proxy.call("slots", [200], as("b"))), 200);
    running.seen[0].response.end();
    assert.deepEqual(tally((await Promise.all(waiting)).map(ending)), { 200: 1, BULKHEAD_FULL: 1 });
  });

  test("the key can be the client's address", async () => {
    for (const localAddress of ["127.0.0.1", "127.0.0.2"]) {
      assert.deepEqual(await endings(4, () => proxy.call("addresses", [200], { localAddress })), {
        200: 2,
        RATE_LIMITED: 2,
      });
    }
  });

  test("a full table forgets no used limit: new keys share one, with one warning and a counter", async () => {
    const round = async () => {
      const results = [];
      for (let tenant = 0; tenant < 30; tenant++)
        results.push(await proxy.call("full", [200], as(`t${tenant}`)));
      return tally(results.map(ending));
    };
    assert.deepEqual(await round(), { 200: 22, RATE_LIMITED: 8 });
    assert.deepEqual(await round(), { 200: 20, RATE_LIMITED: 10 });
    assert.deepEqual(await round(), { RATE_LIMITED: 30 });
    await proxy.untilStat("tripline_key_overflows_total", { name: "full" }, 30);
    assert.equal(proxy.log().match(/full: 20 keys are in use/g).length, 1);
  });

  test("idle keys make room for new ones", async () => {
    for (let round = 0; round < 3; round++) {
      assert.deepEqual(await endings(15, (tenant) => proxy.call("brief", [200], as(`${round}.${tenant}`))), {
        200: 15,
      });
      await sleep(300);
    }
    assert.equal(await proxy.stat("tripline_key_overflows_total", { name: "brief" }), 0);
  });

  test("waiters are served by priority, and a full queue gives up its lowest", async () => {
    const call = (rank, replies = [200]) =>
      proxy.call("ranked", replies, { headers: { "x-priority": rank } });
    const running = call("normal", ["hang"]);
    await running.arrived();
    const waiting = [];
    for (const rank of ["low", "nonsense", "HIGH"]) {
      waiting.push(call(rank));
      await proxy.untilQueued("ranked", waiting.length);
    }
    const [low, normal, high] = waiting;
    const late = call("high");
    assert.equal(ending(await low), "BULKHEAD_FULL");
    running.seen[0].response.end();
    const [normalAt, ...highAt] = (await Promise.all([normal, high, late])).map(({ seen }) => seen[0].at);
    assert.ok(highAt.every((at) => at < normalAt));
  });

  test("low never takes the last fifth of the permits", async () => {
    const of = (rank) =>
      endings(10, () => proxy.call("reserved", [200], { headers: { "x-priority": rank } }));
    assert.deepEqual(await of("low"), { 200: 8, RATE_LIMITED: 2 });
    assert.deepEqual(await of("normal"), { 200: 2, RATE_LIMITED: 8 });
  });

  test("a header gives the cost, and one over the whole limit is told no time to come back", async () => {
    const costing = (tokens) => proxy.call("costly", [200], { headers: { "x-tokens": tokens } });
    for (const tokens of ["101", "9".repeat(30)]) {
      const { code, headers } = await costing(tokens);
      assert.deepEqual([code, headers["retry-after"]], ["RATE_LIMITED", undefined]);
    }
    const results = [];
    for (const tokens of ["60", "60", "39", "-5", "1"]) results.push(ending(await costing(tokens)));
    assert.deepEqual(results, [200, "RATE_LIMITED", 200, 200, "RATE_LIMITED"]);
  });

  test("clients that leave while they wait use up no permits", async () => {
    const calls = [];
    // Twice the limit for five seconds, from clients that wait a second and a half.
    await steadily(100, 50, () => {
      const call = proxy.call("leavers", [200]);
      setTimeout(call.abort, 1_500);
      calls.push(call);
      return call;
    });
    const sent = calls.filter(({ seen }) => seen.length > 0).length;
    assert.ok(sent >= 45, `${sent} requests were sent`);
  });

  test("calls that were queued for a slot start no faster than the rate limit", async () => {
    const running = proxy.call("queued", ["hang"]);
    await running.arrived();
    const waiting = times(9, () => proxy.call("queued", [200]));
    await sleep(1_700);
    const freedAt = performance.now();
    running.seen[0].response.end();
    const starts = (await Promise.all(waiting)).map(({ seen }) => seen[0].at);
    assert.ok(Math.max(...starts) - freedAt >= 500, "nine calls need three periods");
  });
});
