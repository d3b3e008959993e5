// How a call through `execute` is retried, judged and ended.

import assert from "node:assert/strict";
import { test } from "node:test";
import { errorCode, Policy, ResilienceError } from "tripline";
import { fail, hang, manualPolicy, manualWork, rejectionOf, track, untilAborted } from "./manual.mjs";

const errorWith = (fields) => Object.assign(new Error("down"), fields);
const opensAtOnce = { slidingWindowSize: 1, waitDurationInOpenState: "10s" };

async function attemptsOn(error, settings = {}, options = {}) {
  const { policy } = manualPolicy({ circuitBreaker: {}, retry: { waitDuration: 0, ...settings } });
  let attempts = 0;
  const work = () => {
    attempts++;
    throw error;
  };
  const thrown = await rejectionOf(policy.execute(work, options));
  return { attempts, thrown, ...policy.snapshot() };
}

test("a value and a promise are both passed on", async () => {
  const policy = new Policy("api", { preset: "standard" });
  assert.equal(await policy.execute(() => 1), 1);
  assert.equal(await policy.execute(async () => null), null);
});

test("retries wait 1s, 2s and 4s, then give up with the last error as the cause", async () => {
  const retry = {
    maxAttempts: 4,
    waitDuration: "1s",
    exponentialBackoffMultiplier: 2,
    maxWaitDuration: "10s",
  };
  const { clock, policy } = manualPolicy({ retry });
  const seen = [];
  const call = track(
    policy.execute(({ attempt }) => {
      seen.push([attempt, clock.now()]);
      throw new Error(`failure ${attempt}`);
    }),
  );
  await clock.advance(60_000);
  assert.deepEqual(seen.flat(), [1, 0, 2, 1000, 3, 3000, 4, 7000]);
  assert.ok(call.error instanceof ResilienceError && call.error instanceof Error);
  assert.equal(call.error.message, "api: gave up after 4 attempts");
  assert.equal(call.error.cause.message, "failure 4");
  const details = { policy: "api", attempts: 4, retryAfterMs: undefined, mayHaveExecuted: true };
  assert.deepEqual({ ...call.error }, { code: "SERVICE_UNAVAILABLE", ...details });
});

test("without a retry part the error is passed on unchanged, whatever was thrown", async () => {
  const { policy } = manualPolicy({ circuitBreaker: {} });
  for (const thrown of [new Error("down"), "text", undefined, null, 0]) {
    assert.equal(await rejectionOf(policy.execute(() => Promise.reject(thrown))), thrown);
    assert.equal(errorCode(thrown), "UNKNOWN");
  }
  assert.equal(policy.snapshot().failedCalls, 5);
});

test("an error is judged by its status or its name", async () => {
  const table = [
    [{}, 3, 3, 3],
    [{ status: 503 }, 3, 3, 3],
    [{ response: { statusCode: 501 } }, 1, 1, 1],
    [{ status: 429 }, 3, 0, 0],
    [{ statusCode: 404 }, 1, 1, 0],
    [{ status: 127 }, 3, 3, 3],
    [{ name: "ZodError" }, 1, 0, 0],
    [{ name: "SequelizeValidationError" }, 1, 0, 0],
  ];
  for (const [fields, ...expected] of table) {
    const { attempts, bufferedCalls, failedCalls } = await attemptsOn(errorWith(fields));
    assert.deepEqual([attempts, bufferedCalls, failedCalls], expected, JSON.stringify(fields));
  }
});

test("an exception list knows an error by its class", async () => {
  class OutOfStock extends Error {}
  const error = new OutOfStock();
  const { attempts, thrown } = await attemptsOn(error, { ignoreExceptions: ["com.example.OutOfStock"] });
  assert.deepEqual([attempts, thrown], [1, error]);
});

test("work that is not idempotent runs again only if nothing was sent", async () => {
  const once = await attemptsOn(errorWith({ code: "ECONNRESET" }), {}, { idempotent: false });
  assert.deepEqual([once.attempts, once.thrown.mayHaveExecuted], [1, true]);
  assert.match(once.thrown.message, /not idempotent/);
  const unsent = await attemptsOn(errorWith({ code: "ECONNREFUSED" }), { idempotent: false });
  assert.deepEqual([unsent.attempts, unsent.thrown.mayHaveExecuted], [3, false]);
  const post = errorWith({ status: 503, config: { method: "post" } });
  assert.equal((await attemptsOn(post)).attempts, 1);
  assert.equal((await attemptsOn(post, {}, { idempotent: true })).attempts, 3);
});

test("a classifier can fail a value, set the wait, and excuse an error", async () => {
  const classify = ({ value, error }) => {
    if (value === "busy") return { outcome: "failure", retryAfterMs: 5000 };
    if (error?.message === "mine") return { outcome: "ignored" };
  };
  const { clock, policy } = manualPolicy({ circuitBreaker: {}, retry: {} }, { classify });
  const call = track(policy.execute(({ attempt }) => (attempt === 1 ? "busy" : "done")));
  await clock.advance(4999);
  assert.equal(call.status, "pending");
  await clock.advance(1);
  assert.equal(call.value, "done");
  assert.equal((await rejectionOf(policy.execute(() => Promise.reject(new Error("mine"))))).message, "mine");
  assert.equal(await policy.execute(() => "busy", { classify: () => ({ outcome: "success" }) }), "busy");
  assert.deepEqual([policy.snapshot().bufferedCalls, policy.snapshot().failedCalls], [3, 1]);
});

test("a classifier that throws or talks nonsense rejects the call and leaks no slot", async () => {
  const { policy } = manualPolicy({ bulkhead: { maxConcurrentCalls: 1 }, circuitBreaker: {} });
  await assert.rejects(
    policy.execute(() => 1, { classify: () => assert.fail("broken") }),
    /broken/,
  );
  await assert.rejects(
    policy.execute(() => 1, { classify: () => ({ outcome: "bad" }) }),
    /outcome must be/,
  );
  assert.deepEqual([policy.snapshot().concurrentCalls, policy.snapshot().bufferedCalls], [0, 0]);
});

test("an attempt that times out is aborted and retried, and the deadline cuts the last one short", async () => {
  const timeLimiter = { timeoutDuration: 1000, totalDuration: 1800 };
  const { clock, policy } = manualPolicy({ timeLimiter, retry: {}, circuitBreaker: {} });
  const work = manualWork();
  const call = track(policy.execute(work));
  await clock.advance(1799);
  const seen = work.runs.map(({ remainingMs, signal }) => [remainingMs, signal.reason?.name]);
  assert.deepEqual(seen.flat(), [1000, "TimeoutError", 300, undefined]);
  await clock.advance(1);
  assert.deepEqual([call.error.code, call.error.attempts, policy.snapshot().failedCalls], ["TIMEOUT", 2, 1]);
});

test("a call gives up now if its next wait would pass the deadline", async () => {
  const { clock, policy } = manualPolicy({ retry: { waitDuration: 400 } });
  const work = manualWork();
  const call = track(policy.execute(work, { totalDuration: "1s" }));
  await clock.advance(900);
  work.runs[0].reject(new Error("late"));
  await clock.advance(0);
  assert.deepEqual([call.error.code, call.error.cause.message], ["SERVICE_UNAVAILABLE", "late"]);
  const noTime = await rejectionOf(policy.execute(work, { totalDuration: 0 }));
  assert.deepEqual([noTime.code, work.runs.length], ["TIMEOUT", 1]);
});

test("cancelRunningFuture: false leaves the work alone", async () => {
  const { clock, policy } = manualPolicy({
    timeLimiter: { timeoutDuration: 10, cancelRunningFuture: false },
  });
  const work = manualWork();
  const call = track(policy.execute(work));
  await clock.advance(10);
  assert.deepEqual([call.error.code, work.runs[0].signal.aborted], ["TIMEOUT", false]);
});

test("an open breaker refuses until the very millisecond that it names", async () => {
  const { clock, policy } = manualPolicy({ circuitBreaker: opensAtOnce });
  await rejectionOf(policy.execute(fail));
  const refusal = await rejectionOf(policy.execute(assert.fail));
  assert.deepEqual(
    [refusal.code, refusal.attempts, refusal.mayHaveExecuted],
    ["CIRCUIT_BREAKER_OPEN", 0, false],
  );
  await clock.advance(refusal.retryAfterMs - 1);
  assert.equal((await rejectionOf(policy.execute(assert.fail))).retryAfterMs, 1);
  await clock.advance(1);
  assert.equal(await policy.execute(() => policy.state), "HALF_OPEN");
  assert.match(new Error().stack, /\n\s+at /, "a refusal leaves stack traces on for other errors");
});

test("nobody sleeps while the breaker stays open", async () => {
  const { policy } = manualPolicy({ circuitBreaker: opensAtOnce, retry: {} });
  const error = await rejectionOf(policy.execute(fail));
  assert.deepEqual([error.code, error.attempts, error.cause.message], ["CIRCUIT_BREAKER_OPEN", 1, "down"]);
});

test("half-open admits only its probes, and an old call is no probe", async () => {
  const circuitBreaker = { ...opensAtOnce, permittedNumberOfCallsInHalfOpenState: 2 };
  const { clock, policy } = manualPolicy({ circuitBreaker });
  const [old, probes] = [manualWork(), manualWork()];
  for (const _ of [1, 2]) track(policy.execute(old));
  await rejectionOf(policy.execute(fail));
  await clock.advance(10_001);
  const calls = Array.from({ length: 500 }, () => track(policy.execute(probes)));
  for (const run of old.runs) run.resolve();
  await clock.advance(0);
  assert.deepEqual([probes.runs.length, policy.state], [2, "HALF_OPEN"]);
  assert.equal(calls.filter(({ error }) => error?.code === "CIRCUIT_BREAKER_OPEN").length, 498);
  for (const run of probes.runs) run.resolve();
  await clock.advance(0);
  assert.equal(policy.state, "CLOSED");
});

test("slow successes open the breaker", async () => {
  const { clock, policy } = manualPolicy({
    circuitBreaker: { ...opensAtOnce, slowCallDurationThreshold: 100 },
  });
  const work = manualWork();
  const call = policy.execute(work);
  await clock.advance(101);
  work.runs[0].resolve("late");
  assert.deepEqual([await call, policy.state], ["late", "OPEN"]);
});

test("a nested policy's refusal or giving up is not retried, but its timeout is", async () => {
  const { clock, policy: outer } = manualPolicy({ retry: { waitDuration: 0 }, circuitBreaker: {} });
  const runsOfInner = async (settings, work) => {
    const inner = new Policy("inner", settings, { clock });
    let runs = 0;
    const call = track(outer.execute(() => ++runs && inner.execute(work)));
    await clock.advance(60_000);
    return [runs, call.error.policy, outer.snapshot().failedCalls];
  };
  assert.deepEqual(await runsOfInner({ circuitBreaker: { initialState: "FORCED_OPEN" } }, fail), [
    1,
    "inner",
    0,
  ]);
  assert.deepEqual(await runsOfInner({ retry: {} }, fail), [1, "inner", 1]);
  assert.deepEqual(await runsOfInner({ timeLimiter: {} }, hang), [3, "api", 4]);
});

test("a nested policy's refusal does not hide that an earlier attempt may have executed", async () => {
  const { policy: outer } = manualPolicy({ retry: { waitDuration: 0 } });
  const inner = new Policy("inner", { circuitBreaker: opensAtOnce });
  const { code, policy, attempts, mayHaveExecuted, cause } = await rejectionOf(
    outer.execute(() => inner.execute(fail)),
  );
  assert.deepEqual(
    [code, policy, attempts, mayHaveExecuted, cause.policy],
    ["CIRCUIT_BREAKER_OPEN", "api", 2, true, "inner"],
  );
  await assert.rejects(
    outer.execute(() => inner.execute(fail)),
    { attempts: 0, mayHaveExecuted: false },
  );
});

test("work that answers its timeout with an error that shows a POST is not run again", async () => {
  const { clock, policy } = manualPolicy({ retry: {}, timeLimiter: {} });
  const calls = ["post", "get"].map((method) =>
    track(
      policy.execute((context) => untilAborted(context).catch(() => Promise.reject({ config: { method } }))),
    ),
  );
  await clock.advance(60_000);
  assert.deepEqual(
    calls.map(({ error }) => `${error.code} ${error.attempts}`),
    ["TIMEOUT 1", "TIMEOUT 3"],
  );
});

test("a POST that ends late is not run again by a retry that is queued for its slot", async () => {
  const bulkhead = { maxConcurrentCalls: 1, maxWaitDuration: "1m" };
  for (const [method, runs] of [
    ["post", 1],
    ["get", 2],
  ]) {
    const { clock, policy } = manualPolicy({ retry: { maxAttempts: 2 }, timeLimiter: {}, bulkhead });
    const work = manualWork();
    const call = track(policy.execute(work));
    await clock.advance(2000);
    assert.equal(policy.snapshot().queuedCalls, 1);
    work.runs[0].reject({ config: { method } });
    await clock.advance(0);
    const { queuedCalls, concurrentCalls } = policy.snapshot();
    assert.deepEqual([work.runs.length, queuedCalls, concurrentCalls], [runs, 0, runs - 1]);
    assert.equal(call.error?.code, runs === 1 ? "TIMEOUT" : undefined);
  }
});

test("a classifier that gives false has no opinion", async () => {
  const { policy } = manualPolicy(
    {},
    { classify: ({ error }) => error instanceof RangeError && { outcome: "ignored" } },
  );
  assert.equal(await policy.execute(() => 1), 1);
  await assert.rejects(policy.execute(fail), /down/);
});

test("a call keeps its options as they were when it began", async () => {
  const { policy } = manualPolicy({ retry: { waitDuration: 0 } });
  const [options, contexts] = [{}, []];
  policy.on("failure", ({ context }) => contexts.push(context));
  const calls = [1, 2].map((n) =>
    policy.execute(fail, Object.assign(options, { context: n, fallback: () => n })),
  );
  assert.deepEqual(await Promise.all(calls), [1, 2]);
  assert.deepEqual(contexts, [1, 2]);
});

test("a classifier that gives a promise is an error", async () => {
  const { policy } = manualPolicy({}, { classify: async () => ({ outcome: "failure" }) });
  await assert.rejects(
    policy.execute(() => 1),
    /classifier must answer at once/,
  );
});

test("a fallback is given the original error, and the failure still counts", async () => {
  const { policy } = manualPolicy({ circuitBreaker: opensAtOnce });
  const error = errorWith({ status: 500 });
  assert.equal(await policy.execute(() => Promise.reject(error), { fallback: (given) => given }), error);
  assert.equal(await policy.execute(fail, { fallback: errorCode }), "CIRCUIT_BREAKER_OPEN");
  await assert.rejects(policy.execute(fail, { fallback: () => assert.fail("also down") }), /also down/);
});

test("a fallback does not hide the caller's own error or cancellation", async () => {
  const { policy } = manualPolicy({ preset: "standard" });
  const [notFound, controller, fallback] = [
    errorWith({ status: 404 }),
    new AbortController(),
    () => "hidden",
  ];
  assert.equal(await rejectionOf(policy.execute(() => Promise.reject(notFound), { fallback })), notFound);
  const call = policy.execute(untilAborted, { fallback, signal: controller.signal });
  controller.abort("left");
  assert.equal(await rejectionOf(call), "left");
});

test("new settings keep an open breaker open, and calls in flight settle", async () => {
  const bulkhead = { maxConcurrentCalls: 2 };
  const { clock, policy } = manualPolicy({ circuitBreaker: opensAtOnce, bulkhead });
  const [work, changes] = [manualWork(), []];
  policy.on("stateChange", ({ to }) => changes.push(to));
  const inFlight = policy.execute(work);
  await rejectionOf(policy.execute(fail));
  await clock.advance(4000);
  policy.reconfigure({ circuitBreaker: { failureRateThreshold: 10 }, bulkhead });
  assert.throws(() => policy.reconfigure({ retry: { maxAttempts: 0 } }), { path: "retry.maxAttempts" });
  assert.equal(policy.acquire().retryAfterMs, 6001);
  work.runs[0].resolve("done");
  assert.deepEqual([await inFlight, policy.snapshot().concurrentCalls], ["done", 0]);
  policy.reset();
  assert.deepEqual(changes, ["OPEN", "CLOSED"]);
});
