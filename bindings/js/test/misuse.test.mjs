// Wrong arguments, stale permits and disposed policies each get a clear error, and harm no other policy.

import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock, Policy, parseRetryAfter, SettingsError } from "tripline";
import { fail, manualPolicy, manualWork, rejectionOf } from "./manual.mjs";

test("a bad setting is named, with what is allowed", () => {
  const loop = {};
  loop.retry = loop;
  const table = [
    [{ retry: { maxAtempts: 3 } }, /api: retry.maxAtempts: unknown key; did you mean "maxAttempts"/],
    [
      { retry: { maxAttempts: Number.NaN } },
      /retry.maxAttempts: got NaN, but it must be a whole number from 1 to 1000/,
    ],
    [{ retry: { waitDuration: "soon" } }, /retry.waitDuration: got "soon", but it must be a duration/],
    [{ retry: { waitDuration: () => 1 } }, /retry.waitDuration: got a function/],
    [{ retry: { maxAttempts: Symbol("3") } }, /retry.maxAttempts: got a symbol/],
    [{ maxAttempts: 3 }, /belongs inside retry/],
    [
      { preset: "fast" },
      /preset: got "fast", but it must be one of standard, patient, llm, aggressive, conservative/,
    ],
    [Promise.resolve({}), /got a Promise, but it must be plain data/],
    [{ logger: console }, /logger: .* it belongs in the options/],
    [{ fallback: () => 1 }, /fallback: .* is an option of each call/],
    [null, /must be a map of settings/],
    [loop, /limit of 64/],
  ];
  for (const [settings, message] of table) {
    assert.throws(
      () => new Policy("api", settings),
      (error) => error instanceof SettingsError && message.test(error.message),
    );
  }
});

test("a getter that throws in the settings does not wear the engine out", () => {
  const settings = Object.defineProperty({}, "retry", {
    enumerable: true,
    get: () => assert.fail("broken getter"),
  });
  for (let count = 0; count < 20_000; count++)
    assert.throws(() => new Policy("api", settings), /broken getter/);
  assert.equal(new Policy("api", { retry: {} }).nextDelay(1), 500);
});

test("effective settings read back the same", () => {
  const { settings } = new Policy("api", {
    preset: "standard",
    retry: { waitDuration: "1.5s" },
    bulkhead: true,
  });
  assert.deepEqual([settings.retry.waitDuration, settings.bulkhead.maxConcurrentCalls], [1500, 25]);
  assert.deepEqual(new Policy("copy", settings).settings, settings);
});

test("an argument of the wrong type is named", async () => {
  const { policy } = manualPolicy({ preset: "standard", bulkhead: {} });
  const work = () => 1;
  const table = [
    [() => new Policy({ retry: {} }), /name must be a string/],
    [() => new Policy("api", {}, { clock: Date }), /clock must be an object with the methods now, setTimer/],
    [() => new Policy("api", {}, { seed: Number.NaN }), /seed must be a finite number/],
    [() => new Policy("api", {}, { loger: console }), /no option "loger": a policy has clock/],
    [() => policy.execute(Promise.resolve()), /the work must be a function that makes the promise/],
    [() => policy.execute(work, null), /options must be an object/],
    [() => policy.execute(work, new AbortController().signal), /\{ signal \}/],
    [() => policy.execute(work, { signal: new AbortController() }), /signal must be an AbortSignal/],
    [() => policy.execute(work, { fallback: "value" }), /fallback must be a function/],
    [() => policy.execute(work, { idempotent: "no" }), /idempotent must be a boolean/],
    [() => policy.execute(work, { totalDuration: Number.NaN }), /totalDuration must be/],
    [() => policy.execute(work, { totalDuration: "soon" }), /totalDuration must be a duration/],
    [() => policy.acquire({ permits: 0.5 }), /permits must be a whole number/],
    [() => policy.nextDelay(0), /attempt must be a whole number from 1/],
    [() => policy.nextDelay(1, { retryAfterMs: -1 }), /retryAfterMs must be/],
    [() => policy.transitionTo("AJAR"), /state must be one of CLOSED/],
    [() => policy.transitionTo("HALF_OPEN"), /cannot go from CLOSED to HALF_OPEN/],
    [() => new Policy("bare").transitionTo("OPEN"), /has no circuit breaker/],
    [() => policy.on("opened", work), /name must be one of stateChange/],
    [() => parseRetryAfter("1", { now: "today" }), /now must be a number/],
    [() => new ManualClock().advance(-1), /time to advance by must be/],
  ];
  for (const [misuse, message] of table) await assert.rejects(async () => misuse(), message);
  assert.deepEqual([await policy.execute(work), policy.snapshot().concurrentCalls], [1, 0]);
});

test("only a policy's own granted permits are recorded", () => {
  const { policy } = manualPolicy({ bulkhead: { maxConcurrentCalls: 1 } });
  const [permit, refusal] = [policy.acquire(), policy.acquire()];
  for (const foreign of [new Policy("other").acquire(), refusal, { ...permit }, undefined]) {
    assert.throws(() => policy.record(foreign, "success"), /needs a permit that the policy "api" granted/);
  }
  for (const outcome of ["ok", undefined, { status: "200" }, { status: 7 }]) {
    assert.throws(() => policy.record(permit, outcome), /outcome must be/);
  }
  policy.record(permit, "success");
  assert.equal(policy.acquire().permitted, true);
});

test("a disposed policy finishes its calls, and never touches the one that takes its place", async () => {
  const { clock, policy } = manualPolicy({ retry: { waitDuration: 10 } });
  const [permit, work] = [policy.acquire(), manualWork()];
  const inFlight = rejectionOf(policy.execute(work));
  policy.dispose();
  await assert.rejects(policy.execute(fail), /"api" is disposed/);
  for (let attempt = 0; attempt < 3; attempt++) {
    work.runs[attempt].reject(new Error("down"));
    await clock.advance(10);
  }
  assert.equal((await inFlight).attempts, 3);

  const successor = new Policy("next", { circuitBreaker: { slidingWindowSize: 1 } });
  policy.record(permit, "failure");
  assert.throws(() => policy.state, /disposed/);
  policy.dispose();
  assert.equal(successor.snapshot().bufferedCalls, 0);
  assert.equal(await successor.execute(() => "alive"), "alive");
});

test("a preset's limits do not cut a written timeout or wait short, but written ones do", () => {
  const limits = (retry, timeLimiter) => {
    const { settings } = new Policy("api", { preset: "standard", retry, timeLimiter });
    return [settings.retry.maxWaitDuration, settings.timeLimiter.totalDuration];
  };
  assert.deepEqual(limits({ waitDuration: "10s" }, { timeoutDuration: "1m" }), [10_000, 60_000]);
  assert.deepEqual(limits({ maxWaitDuration: 100 }, { totalDuration: "1s" }), [100, 1000]);
});

test("a method that is passed on without its policy says so", async () => {
  const { execute, fetch } = new Policy("api");
  await assert.rejects(execute(fail), /bind it/);
  await assert.rejects({ fetch }.fetch("http://127.0.0.1/"), /bind it/);
});

test("a value whose getter throws is served, and frees its slot", async () => {
  const { policy } = manualPolicy({ bulkhead: { maxConcurrentCalls: 1 } });
  const value = Object.defineProperty({}, "status", { get: () => assert.fail("not loaded") });
  assert.ok((await policy.execute(() => value)) === value);
  assert.equal(policy.snapshot().concurrentCalls, 0);
});
