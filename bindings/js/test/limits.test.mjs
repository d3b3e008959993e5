// The bulkhead, its queue and the rate limiter.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hang, manualPolicy, manualWork, rejectionOf, track } from "./manual.mjs";

const oneSlot = { maxConcurrentCalls: 1 };

test("a full bulkhead refuses, which is no failure of the upstream", async () => {
  const { clock, policy } = manualPolicy({
    bulkhead: { maxConcurrentCalls: 10 },
    circuitBreaker: {},
    retry: {},
  });
  const work = manualWork();
  const calls = Array.from({ length: 100 }, () => track(policy.execute(work)));
  for (const run of work.runs) run.resolve();
  await clock.advance(0);
  assert.equal(calls.filter(({ error }) => error?.code === "BULKHEAD_FULL").length, 90);
  const { bufferedCalls, failedCalls, availableConcurrentCalls } = policy.snapshot();
  assert.deepEqual([bufferedCalls, failedCalls, availableConcurrentCalls], [10, 0, 10]);
});

test("the queue is bounded and first come, and skips a caller who left", async () => {
  const { clock, policy } = manualPolicy({ bulkhead: { ...oneSlot, queueCapacity: 3 } });
  const [holder, controller, order] = [manualWork(), new AbortController(), []];
  const enter = (name, options) => track(policy.execute(() => order.push(name), options));
  track(policy.execute(holder));
  const calls = [enter("a"), enter("b", { signal: controller.signal }), enter("c"), enter("d")];
  controller.abort("left");
  enter("e");
  await clock.advance(3_600_000);
  holder.runs[0].resolve();
  await clock.advance(0);
  assert.deepEqual(order, ["a", "c", "e"]);
  assert.deepEqual([calls[1].error, calls[3].error.code], ["left", "BULKHEAD_FULL"]);
});

test("a caller who leaves as its slot arrives passes the slot on", async () => {
  const { clock, policy } = manualPolicy({ bulkhead: { ...oneSlot, queueCapacity: 2 } });
  const [permit, controller] = [policy.acquire(), new AbortController()];
  const leaver = track(policy.execute(assert.fail, { signal: controller.signal }));
  const next = track(policy.execute(() => "ran"));
  policy.record(permit, "success");
  controller.abort("left");
  await clock.advance(0);
  assert.deepEqual([leaver.error, next.value, policy.snapshot().concurrentCalls], ["left", "ran", 0]);
});

test("time in the queue is limited, and is not taken from the attempt", async () => {
  const bulkhead = { ...oneSlot, maxWaitDuration: 5000 };
  const { clock, policy } = manualPolicy({ bulkhead, timeLimiter: { timeoutDuration: 1000 } });
  const [permit, work] = [policy.acquire(), manualWork()];
  const [impatient, hurried] = [
    track(policy.execute(work)),
    track(policy.execute(work, { totalDuration: 50 })),
  ];
  await clock.advance(2000);
  track(policy.execute(work));
  await clock.advance(3000);
  assert.deepEqual([impatient.error.code, hurried.error.code], ["BULKHEAD_FULL", "TIMEOUT"]);
  policy.record(permit, "success");
  await clock.advance(0);
  assert.equal(work.runs[0].remainingMs, 1000);
});

test("work that timed out keeps its slot until it ends, for a minute at most", async () => {
  const { clock, policy } = manualPolicy({ bulkhead: { ...oneSlot, queueCapacity: 5 }, timeLimiter: {} });
  const work = manualWork();
  for (const _ of [1, 2, 3]) track(policy.execute(work));
  await clock.advance(5000);
  assert.equal(work.runs.length, 1);
  work.runs[0].resolve();
  await clock.advance(60_999);
  assert.equal(work.runs.length, 2);
  await clock.advance(1);
  assert.equal(work.runs.length, 3);
  work.runs[1].resolve();
  await clock.advance(0);
  assert.equal(policy.snapshot().concurrentCalls, 1, "a slot is not freed twice");
});

test("a cancelled call frees its slot at once", async () => {
  const { policy } = manualPolicy({ bulkhead: oneSlot });
  const controller = new AbortController();
  track(policy.execute(hang, { signal: controller.signal }));
  controller.abort();
  assert.equal(await policy.execute(() => "admitted"), "admitted");
});

test("a waiter is refused if the breaker opened meanwhile", async () => {
  const { clock, policy } = manualPolicy({
    bulkhead: { ...oneSlot, queueCapacity: 1 },
    circuitBreaker: { slidingWindowSize: 1 },
  });
  const permit = policy.acquire();
  const waiter = track(policy.execute(assert.fail));
  policy.record(permit, "failure");
  await clock.advance(0);
  assert.deepEqual([waiter.error.code, policy.snapshot().concurrentCalls], ["CIRCUIT_BREAKER_OPEN", 0]);
});

test("a higher limit lets waiters in", async () => {
  const { clock, policy } = manualPolicy({ bulkhead: { ...oneSlot, queueCapacity: 9 } });
  const work = manualWork();
  for (const _ of [1, 2, 3, 4]) track(policy.execute(work));
  policy.reconfigure({ bulkhead: { maxConcurrentCalls: 3, queueCapacity: 9 } });
  await clock.advance(0);
  assert.equal(work.runs.length, 3);
});

test("callers of a rate limiter run in order, a period apart", async () => {
  const { clock, policy } = manualPolicy({ rateLimiter: { limitForPeriod: 1, timeoutDuration: "5s" } });
  const calls = Array.from({ length: 7 }, () => track(policy.execute(() => clock.now())));
  await clock.advance(10_000);
  const results = calls.map(({ value, error }) => value ?? error.code);
  assert.deepEqual(results, [0, 1000, 2000, 3000, 4000, 5000, "RATE_LIMITED"]);
});

test("a clock that stands still gives a delay, and one that leaps decades is caught up with", async () => {
  const circuitBreaker = { slidingWindowType: "TIME_BASED" };
  const { clock, policy } = manualPolicy({
    rateLimiter: { timeoutDuration: 0 },
    circuitBreaker,
    timeLimiter: {},
  });
  for (let count = 0; count < 50; count++) await policy.execute(() => {});
  assert.equal((await rejectionOf(policy.execute(assert.fail))).retryAfterMs, 1000);
  await clock.advance(1_800_000_000_123);
  assert.equal(await policy.execute(({ remainingMs }) => remainingMs), 1000);
  assert.deepEqual([policy.snapshot().bufferedCalls, policy.snapshot().availablePermissions], [1, 49]);
});

test("a permit is settled once, and by its status if it has one", () => {
  const { policy } = manualPolicy({ bulkhead: { maxConcurrentCalls: 2 }, circuitBreaker: {} });
  const [first] = [policy.acquire(), policy.acquire()];
  assert.deepEqual({ ...first }, { permitted: true, waitMs: 0 });
  policy.record(first, { status: 503, headers: { "Retry-After": "1" } });
  policy.record(first, "success");
  assert.deepEqual([policy.acquire().permitted, policy.acquire().code], [true, "BULKHEAD_FULL"]);
  assert.deepEqual([policy.snapshot().bufferedCalls, policy.snapshot().failedCalls], [1, 1]);
});

test("nextDelay takes the longer of the backoff and the server's wait, up to a limit", () => {
  const { policy } = manualPolicy({ retry: {} });
  const delays = [null, 0, 45_000, 60_001].map((retryAfterMs) => policy.nextDelay(1, { retryAfterMs }));
  assert.deepEqual([...delays, policy.nextDelay(3)], [500, 500, 45_000, null, null]);
});

test("work that the caller's own deadline ended keeps its slot too", async () => {
  const { clock, policy } = manualPolicy({ bulkhead: oneSlot });
  const [controller, work] = [new AbortController(), manualWork()];
  track(policy.execute(work, controller));
  controller.abort(new DOMException("late", "TimeoutError"));
  assert.deepEqual([work.runs[0].signal.aborted, policy.acquire().code], [true, "BULKHEAD_FULL"]);
  work.runs[0].resolve();
  await clock.advance(0);
  assert.equal(policy.acquire().permitted, true);
});
