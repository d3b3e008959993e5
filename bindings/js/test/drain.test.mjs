// Shutting a policy down.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Registry } from "tripline";
import { fail, hang, manualPolicy, manualWork, takes, track } from "./manual.mjs";

test("drain refuses new calls, starts no retry, and resolves when the last call has ended", async () => {
  const { policy, clock } = manualPolicy({ retry: { waitDuration: "1h" } });
  const work = manualWork();
  const calls = [policy.execute(work), policy.execute(work), policy.execute(fail)].map(track);
  await clock.advance(10);
  const drained = track(policy.drain());
  await assert.rejects(policy.execute(assert.fail), { code: "SERVICE_UNAVAILABLE", attempts: 0 });
  assert.equal(policy.acquire().permitted, false);
  work.runs[0].reject(new Error("down"));
  await clock.advance(0);
  assert.deepEqual(
    [calls[0].error.attempts, calls[2].error.cause.message, drained.status],
    [1, "down", "pending"],
  );
  work.runs[1].resolve("served");
  await clock.advance(0);
  assert.deepEqual([calls[1].value, drained.value, work.runs.length], ["served", true, 2]);
});

test("drain waits for a stream to end", async () => {
  const { policy, clock } = manualPolicy({});
  const items = await policy.stream(() => ReadableStream.from([1, 2]));
  const drained = track(policy.drain());
  await clock.advance(10);
  assert.equal(drained.status, "pending");
  for await (const _ of items);
  await clock.advance(0);
  assert.equal(drained.value, true);
});

test("drain gives false if calls are left at its timeout, and true at once for an idle policy", async () => {
  const { policy, clock } = manualPolicy({});
  void policy.execute(hang);
  const drained = track(policy.drain({ timeout: "5s" }));
  await clock.advance(4999);
  assert.equal(drained.status, "pending");
  await clock.advance(1);
  assert.equal(drained.value, false);
  assert.equal(await manualPolicy({}).policy.drain({ timeout: 0 }), true);
  await assert.rejects(policy.drain({ timeOut: 1 }), /no option "timeOut"/);
});

test("a registry's drain waits for the calls of a policy that was disposed", async () => {
  const registry = new Registry({ policies: { api: { retry: {} } } });
  const work = manualWork();
  const call = registry.get("api").execute(work);
  registry.dispose();
  assert.equal(await registry.drain({ timeout: 1 }), false);
  work.runs[0].resolve("done");
  assert.deepEqual([await call, await registry.drain()], ["done", true]);
});

test("a disposed policy refuses with a ResilienceError", async () => {
  const { policy } = manualPolicy({});
  policy.dispose();
  await assert.rejects(policy.execute(assert.fail), { name: "ResilienceError", code: "SERVICE_UNAVAILABLE" });
});

test("snapshot counts the calls in flight without a bulkhead too", async () => {
  const { policy } = manualPolicy({ circuitBreaker: {} });
  assert.equal(await policy.execute(() => policy.snapshot().concurrentCalls), 1);
  assert.equal(policy.snapshot().concurrentCalls, 0);
});

test("drain waits for a fallback that is running", async () => {
  const { policy, clock } = manualPolicy({ circuitBreaker: {} });
  void policy.execute(fail, { fallback: () => takes(clock, 100) });
  const drained = track(policy.drain());
  await clock.advance(99);
  assert.equal(drained.status, "pending");
  await clock.advance(1);
  assert.equal(drained.value, true);
});
