// Callers' signals and async context, on the manual clock and on the real one with its shared timer.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { ManualClock, Policy } from "tripline";
import { fail, hang, manualPolicy, manualWork, rejectionOf, track, untilAborted } from "./manual.mjs";

const clocks = { manual: () => new ManualClock(), real: () => undefined };

for (const [name, makeClock] of Object.entries(clocks)) {
  const policyWith = (settings, clock = makeClock()) => new Policy("api", settings, { clock });

  test(`${name} clock: an abort ends the attempt with the caller's reason, and is no failure`, async () => {
    const policy = policyWith({ preset: "standard" });
    const [controller, work] = [new AbortController(), manualWork()];
    const call = policy.execute(work, { signal: controller.signal });
    controller.abort("left");
    assert.deepEqual([await rejectionOf(call), work.runs[0].signal.reason], ["left", "left"]);
    work.runs[0].reject(new Error("too late to matter"));
    assert.equal(await rejectionOf(policy.execute(assert.fail, { signal: controller.signal })), "left");
    assert.deepEqual([work.runs.length, policy.snapshot().bufferedCalls], [1, 0]);
  });

  test(`${name} clock: an abort at any microtask settles the call once and frees its slot`, async () => {
    const policy = policyWith({ timeLimiter: { timeoutDuration: "1h" }, bulkhead: {} });
    const results = new Set();
    for (let hops = 0; hops < 8; hops++) {
      for (const work of [async () => "value", () => Promise.reject("error")]) {
        const controller = new AbortController();
        const call = policy.execute(work, { signal: controller.signal }).catch((reason) => reason);
        for (let hop = 0; hop < hops; hop++) await null;
        controller.abort("left");
        results.add(await call);
      }
    }
    assert.deepEqual(
      [[...results].sort(), policy.snapshot().concurrentCalls],
      [["error", "left", "value"], 0],
    );
  });

  test(`${name} clock: the work may abort its own caller`, async () => {
    const controller = new AbortController();
    const call = policyWith({ preset: "standard" }).execute(() => controller.abort("left"), controller);
    assert.equal(await rejectionOf(call), "left");
  });

  test(`${name} clock: the caller's own short deadline is no failure, and is not retried`, async () => {
    const policy = policyWith({ preset: "standard" });
    const [controller, reason] = [new AbortController(), new DOMException("late", "TimeoutError")];
    const call = policy.execute(untilAborted, controller);
    controller.abort(reason);
    assert.deepEqual([await rejectionOf(call), policy.snapshot().failedCalls], [reason, 0]);
  });

  test(`${name} clock: success does not abort the signal, which survives a spread`, async () => {
    const context = await policyWith({ timeLimiter: { timeoutDuration: "10s" } }).execute((given) => ({
      ...given,
    }));
    assert.deepEqual([context.signal.aborted, context.attempt, context.remainingMs], [false, 1, 10_000]);
  });

  test(`${name} clock: a shared signal has one listener while calls run, and none after`, async () => {
    const policy = policyWith({ retry: { waitDuration: 0 }, timeLimiter: { timeoutDuration: "1h" } });
    const { signal } = new AbortController();
    const work = ({ attempt }) => (attempt === 1 ? fail() : "done");
    const calls = Array.from({ length: 1000 }, () => policy.execute(work, { signal }));
    assert.equal(getEventListeners(signal, "abort").length, 1);
    await Promise.all(calls);
    assert.equal(getEventListeners(signal, "abort").length, 0);
  });

  test(`${name} clock: attempts, aborts, events and fallbacks run in their own caller's context`, async () => {
    const [storage, clock, seen] = [new AsyncLocalStorage(), makeClock(), []];
    const bulkhead = { maxConcurrentCalls: 2, queueCapacity: 9 };
    const settings = {
      bulkhead,
      timeLimiter: { timeoutDuration: 5 },
      retry: { maxAttempts: 2, waitDuration: 1 },
    };
    const policy = policyWith(settings, clock);
    policy.on("timeout", ({ context }) => seen.push([context, storage.getStore()]));
    const calls = ["A", "B", "C"].map((caller) => {
      const note = () => seen.push([caller, storage.getStore()]);
      const work = (context) => {
        note();
        context.signal.addEventListener("abort", note);
        return untilAborted(context);
      };
      return storage.run(caller, () => policy.execute(work, { fallback: note, context: caller }));
    });
    await Promise.all([...calls, clock?.advance(1000)]);
    assert.equal(seen.length, 21);
    for (const [caller, store] of seen) assert.equal(store, caller);
  });
}

test("an abort interrupts a backoff", async () => {
  const { clock, policy } = manualPolicy({ retry: { waitDuration: "3s" } });
  const controller = new AbortController();
  let runs = 0;
  const call = track(policy.execute(() => ++runs && fail(), controller));
  await clock.advance(100);
  controller.abort("left");
  await clock.advance(0);
  assert.equal(call.error, "left");
  await clock.advance(60_000);
  assert.equal(runs, 1);
});

test("cancellations neither add to a run of failures nor end it", async () => {
  const { policy } = manualPolicy({ circuitBreaker: { consecutiveFailures: 5 } });
  for (let count = 0; count < 4; count++) await rejectionOf(policy.execute(fail));
  const controller = new AbortController();
  for (let count = 0; count < 20; count++) track(policy.execute(hang, controller));
  controller.abort();
  assert.equal(policy.state, "CLOSED");
  await rejectionOf(policy.execute(fail));
  assert.equal(policy.state, "OPEN");
});

test("a short timeout is not held up by a longer one that shares the timer, nor fired early", async () => {
  const work = manualWork();
  const long = new Policy("long", { timeLimiter: { timeoutDuration: "30d" } }).execute(work);
  const started = performance.now();
  const error = await rejectionOf(
    new Policy("short", { timeLimiter: { timeoutDuration: 20 } }).execute(hang),
  );
  assert.equal(error.code, "TIMEOUT");
  assert.ok(performance.now() - started >= 19.99);
  work.runs[0].resolve("in time");
  assert.equal(await long, "in time");
});

test("on the real clock a waiter gives up in its own context, and another outlasts the shared timer", async () => {
  const [storage, bulkhead] = [new AsyncLocalStorage(), { maxConcurrentCalls: 1, queueCapacity: 2 }];
  const policy = new Policy("api", { bulkhead });
  const permit = policy.acquire();
  const patient = policy.execute(() => "served");
  const fallback = (error) => [error.code, storage.getStore()];
  const hurried = storage.run("B", () => policy.execute(assert.fail, { totalDuration: 5, fallback }));
  assert.deepEqual(await hurried, ["TIMEOUT", "B"]);
  policy.record(permit, "success");
  assert.equal(await patient, "served");
});

test("a caller who leaves while the fallback runs gets its own reason", async () => {
  const { clock, policy } = manualPolicy({});
  const controller = new AbortController();
  const call = track(policy.execute(fail, { signal: controller.signal, fallback: hang }));
  await clock.advance(0);
  controller.abort("left");
  await clock.advance(0);
  assert.equal(call.error, "left");
});
