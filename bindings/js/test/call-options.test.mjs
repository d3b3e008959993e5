// The options of a call, and what its work is given.

import assert from "node:assert/strict";
import { test } from "node:test";
import { errorCode } from "tripline";
import { fail, hang, manualPolicy, manualWork, rejectionOf, track } from "./manual.mjs";
import { upstream } from "./support.mjs";

const HOURLY = { limitRefreshPeriod: "1h", timeoutDuration: 0 };

test("idempotencyKey is the same in every attempt of a call, and new in the next call", async () => {
  const { policy } = manualPolicy({ retry: { waitDuration: 0 } });
  const keys = [];
  const work = (context) => keys.push({ ...context }.idempotencyKey) && fail();
  await rejectionOf(policy.execute(work));
  await rejectionOf(policy.execute(work));
  assert.deepEqual(keys, [...Array(3).fill(keys[0]), ...Array(3).fill(keys[3])]);
  assert.notEqual(keys[0], keys[3]);
  assert.match(keys[0], /^[\da-f-]{36}$/);
});

test("the earlier of the deadline and the policy's own counts", async (t) => {
  t.mock.method(Date, "now", () => 1_000_000);
  const { policy, clock } = manualPolicy({ timeLimiter: { totalDuration: "5s", timeoutDuration: "1h" } });
  for (const [deadline, remaining] of [
    [1_002_000, 2000],
    [new Date(1_003_000), 3000],
    [1_009_000, 5000],
    [Number.POSITIVE_INFINITY, 5000],
  ]) {
    assert.equal(await policy.execute(({ remainingMs }) => remainingMs, { deadline }), remaining);
  }
  const call = track(policy.execute(hang, { deadline: 1_000_100 }));
  await clock.advance(100);
  assert.equal(call.error.code, "TIMEOUT");
});

test("a deadline in the past gives TIMEOUT, and runs nothing", async () => {
  for (const deadline of [0, -5, Date.now() - 1, new Date(0)]) {
    const call = manualPolicy({}).policy.execute(assert.fail, { deadline });
    await assert.rejects(call, { code: "TIMEOUT", attempts: 0 });
  }
});

test("permits takes that many of the rate limiter's, in fetch too", async (t) => {
  const { url } = await upstream(t, 200);
  const { policy } = manualPolicy({ rateLimiter: { limitForPeriod: 10, ...HOURLY } });
  await policy.execute(() => 1, { permits: 4 });
  await policy.fetch(url, { permits: 5 });
  await assert.rejects(policy.execute(assert.fail, { permits: 2 }), { code: "RATE_LIMITED" });
  assert.equal(policy.snapshot().availablePermissions, 1);
});

test("cost counts against the cost limiter, and settle corrects it during the call or after", async () => {
  const { policy } = manualPolicy({ costLimiter: { limitForPeriod: 1000, ...HOURLY } });
  const fits = (cost) => policy.execute(({ settle }) => settle(0) ?? true, { cost, fallback: () => false });
  await policy.execute(({ settle }) => settle(300), { cost: 800 });
  assert.deepEqual([await fits(700), await fits(701)], [true, false]);
  const settleLater = await policy.execute(({ settle }) => settle, { cost: 100 });
  settleLater(600);
  assert.deepEqual([await fits(100), await fits(101)], [true, false]);
  assert.throws(() => settleLater(-1), /the actual cost must be/);
});

test("waiters are served by priority", async () => {
  const { policy, clock } = manualPolicy({ bulkhead: { maxConcurrentCalls: 1, queueCapacity: 3 } });
  const [first, order] = [manualWork(), []];
  void policy.execute(first);
  const calls = ["low", undefined, "high"].map((priority) =>
    policy.execute(() => order.push(priority), { priority }),
  );
  first.runs[0].resolve();
  await Promise.all([...calls, clock.advance(0)]);
  assert.deepEqual(order, ["high", undefined, "low"]);
});

test("a full queue gives up its lowest waiter", async () => {
  const { policy } = manualPolicy({ bulkhead: { maxConcurrentCalls: 1, queueCapacity: 1 } });
  const first = manualWork();
  void policy.execute(first);
  const low = rejectionOf(policy.execute(assert.fail, { priority: "low" }));
  const high = policy.execute(() => "served", { priority: "high" });
  assert.equal(errorCode(await low), "BULKHEAD_FULL");
  first.runs[0].resolve();
  assert.equal(await high, "served");
});

test("fetch's own priority of auto is accepted", async (t) => {
  const { url } = await upstream(t, 200);
  assert.equal((await manualPolicy({}).policy.fetch(url, { priority: "auto" })).status, 200);
});

test("an option that is unknown or of the wrong type is a TypeError", async () => {
  const { policy } = manualPolicy({});
  for (const [options, message] of [
    [{ timeout: 5 }, /no call option "timeout": there are signal, /],
    [{ idempotant: false }, /no call option "idempotant"/],
    [{ deadline: "tomorrow" }, /deadline must be a Date or/],
    [{ deadline: new Date(Number.NaN) }, /deadline must be a Date or/],
    [{ permits: 0 }, /permits must be a whole number from 1/],
    [{ cost: -1 }, /cost must be a number from 0/],
    [{ priority: "urgent" }, /priority must be one of high, normal, low/],
  ]) {
    await assert.rejects(policy.execute(assert.fail, options), { name: "TypeError", message });
    await assert.rejects(policy.stream(assert.fail, options), { name: "TypeError", message });
    assert.throws(() => policy.wrap(assert.fail, options), { name: "TypeError", message });
  }
  assert.throws(() => policy.acquire({ permit: 2 }), /no option "permit"/);
});
