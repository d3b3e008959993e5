// The rate limiter and the cost limiter, under calls that wait, leave and differ in priority.

import assert from "node:assert/strict";
import { test } from "node:test";
import { manualPolicy, takes, track } from "./manual.mjs";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const resolved = (calls) => calls.filter(({ status }) => status === "resolved");

test("callers who leave while they wait take no permit, and those behind them move up", async () => {
  const { clock, policy } = manualPolicy({ rateLimiter: { limitForPeriod: 1 } });
  await policy.execute(() => {});
  const callers = new AbortController();
  times(4, () => track(policy.execute(() => {}, { signal: callers.signal })));
  const behind = track(policy.execute(() => clock.now()));
  callers.abort();
  const next = track(policy.execute(() => clock.now()));
  await clock.advance(10_000);
  assert.deepEqual([behind.value, next.value], [1_000, 2_000]);
});

test("at twice the limit, the whole limit is served to callers who leave early", async () => {
  const { clock, policy } = manualPolicy({ rateLimiter: { limitForPeriod: 10 } });
  const calls = [];
  for (let count = 0; count < 600; count++) {
    const caller = new AbortController();
    clock.setTimer(clock.now() + 1_520, () => caller.abort());
    calls.push(track(policy.execute(() => {}, { signal: caller.signal })));
    await clock.advance(50);
  }
  assert.equal(resolved(calls).length, 310);
});

test("a call that the bulkhead refuses uses up no permit", async () => {
  const rateLimiter = { limitForPeriod: 100, limitRefreshPeriod: "1h", timeoutDuration: 0 };
  const { clock, policy } = manualPolicy({ rateLimiter, bulkhead: { maxConcurrentCalls: 2 } });
  times(100, () => track(policy.execute(() => takes(clock, 100))));
  await clock.advance(1_000);
  assert.equal(policy.snapshot().availablePermissions, 98);
});

test("no period starts more attempts than its limit, however long they were queued", async () => {
  const bulkhead = { maxConcurrentCalls: 2, queueCapacity: 100 };
  const { clock, policy } = manualPolicy({ rateLimiter: { limitForPeriod: 5 }, bulkhead });
  const startsBySecond = Array(22).fill(0);
  const stallsAtFirst = () => {
    startsBySecond[Math.floor(clock.now() / 1_000)]++;
    return takes(clock, Math.max(10, 10_000 - clock.now()));
  };
  const calls = [];
  for (let count = 0; count < 60; count++) {
    calls.push(track(policy.execute(stallsAtFirst)));
    await clock.advance(200);
  }
  await clock.advance(30_000);
  assert.equal(Math.max(...startsBySecond), 5);
  assert.ok(resolved(calls).length >= 50, `${resolved(calls).length}`);
});

test("under overload, waiting for a slot or for a permit serves no fewer calls than not waiting", async () => {
  async function served(settings) {
    const { clock, policy } = manualPolicy({ ...settings, timeLimiter: { totalDuration: "2s" } });
    const calls = [];
    for (let count = 0; count < 1_000; count++) {
      calls.push(track(policy.execute(({ signal }) => takes(clock, 100, signal))));
      await clock.advance(15);
    }
    await clock.advance(5_000);
    return resolved(calls).length;
  }
  for (const [part, limit, waits, refuses] of [
    ["bulkhead", { maxConcurrentCalls: 5 }, { queueCapacity: 1_000 }, {}],
    ["rateLimiter", { limitForPeriod: 1, limitRefreshPeriod: 20 }, {}, { timeoutDuration: 0 }],
  ]) {
    const withWait = await served({ [part]: { ...limit, ...waits } });
    const without = await served({ [part]: { ...limit, ...refuses } });
    assert.ok(withWait >= without, `${part}: ${withWait} against ${without}`);
  }
});

test("a patient call waits for a slot or a permit until its deadline, unless a wait is written", async () => {
  for (const [limits, served] of [
    [{ bulkhead: { maxConcurrentCalls: 1 } }, 20],
    [{ rateLimiter: { limitForPeriod: 1 } }, 20],
    [{ costLimiter: { limitForPeriod: 1 } }, 20],
    [{ bulkhead: { maxConcurrentCalls: 1, maxWaitDuration: 0 } }, 1],
    [{ rateLimiter: { limitForPeriod: 1, timeoutDuration: "5s" } }, 6],
  ]) {
    const { policy, clock } = manualPolicy({ preset: "patient", ...limits });
    const calls = Promise.allSettled(
      Array.from({ length: 20 }, () => policy.execute(() => takes(clock, 500))),
    );
    await clock.advance(60_000);
    assert.equal(
      (await calls).filter(({ status }) => status === "fulfilled").length,
      served,
      JSON.stringify(limits),
    );
  }
});

test("a sliding limit holds in every span, and steady demand gets 93% of it", async () => {
  const rateLimiter = { limitForPeriod: 50, sliding: true, timeoutDuration: 0 };
  const { clock, policy } = manualPolicy({ rateLimiter });
  const starts = [];
  await clock.advance(830);
  for (let count = 0; count < 4_000; count++) {
    track(policy.execute(() => starts.push(clock.now())));
    await clock.advance(5);
  }
  assert.ok(starts.length >= 930, `${starts.length}`);
  assert.ok(starts.slice(50).every((start, index) => start - starts[index] >= 1_000));
});

test("a cost that is settled lower lets the waiters start at once", async () => {
  const costLimiter = { limitForPeriod: 1_000, limitRefreshPeriod: "1m", timeoutDuration: "1h" };
  const { clock, policy } = manualPolicy({ costLimiter });
  const overestimated = async ({ settle }) => {
    const startedAt = clock.now();
    await takes(clock, 2_000);
    settle(100);
    return startedAt;
  };
  const calls = times(4, () => track(policy.execute(overestimated, { cost: 800 })));
  await clock.advance(70_000);
  const [first, second, third, fourth] = calls.map(({ value }) => value);
  assert.deepEqual([first, second, third], [0, 2_000, 4_000]);
  assert.ok(fourth >= 60_000);
});

test("a cost over the whole limit is refused at once, with no time to come back", async () => {
  const { policy } = manualPolicy({ costLimiter: { limitForPeriod: 1_000, timeoutDuration: "1h" } });
  await assert.rejects(
    policy.execute(() => {}, { cost: 1_001 }),
    (error) => error.code === "RATE_LIMITED" && error.retryAfterMs === undefined,
  );
});

test("low calls leave the last fifth of the permits and of the cost", async () => {
  for (const part of ["rateLimiter", "costLimiter"]) {
    const { clock, policy } = manualPolicy({ [part]: { limitForPeriod: 14, timeoutDuration: 0 } });
    const low = times(20, () => track(policy.execute(() => {}, { priority: "low" })));
    const normal = times(20, () => track(policy.execute(() => {})));
    await clock.advance(0);
    assert.deepEqual([resolved(low).length, resolved(normal).length], [12, 2]);
  }
});

test("at twice the limit, high calls that are a fifth of the traffic lose under 1%", async () => {
  for (const timeoutDuration of ["5s", 0]) {
    const { clock, policy } = manualPolicy({ rateLimiter: { limitForPeriod: 25, timeoutDuration } });
    const high = [];
    for (let count = 0; count < 5_000; count++) {
      const priority = count % 5 === 0 ? "high" : "normal";
      const call = track(policy.execute(() => {}, { priority }));
      if (priority === "high") high.push(call);
      await clock.advance(20);
    }
    await clock.advance(5_000);
    assert.ok(resolved(high).length > 990, `${resolved(high).length} with a timeout of ${timeoutDuration}`);
  }
});
