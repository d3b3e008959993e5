// What callers and this process do is not held against the upstream, and does not hide one that hangs.

import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { Policy } from "tripline";
import { fail, manualPolicy, rejectionOf, takes, track } from "./manual.mjs";
import { until, windowOf } from "./support.mjs";

const circuitBreaker = { slidingWindowSize: 10, minimumNumberOfCalls: 10 };
const TIMED = { circuitBreaker, timeLimiter: { timeoutDuration: "10s" } };

/** The ways in which a caller gives up after `ms`, as call options. */
const GIVING_UP = {
  "a cancellation": (clock, ms) => abortsAfter(clock, ms, new Error("left")),
  "a signal's timeout": (clock, ms) => abortsAfter(clock, ms, new DOMException("late", "TimeoutError")),
  totalDuration: (_, ms) => ({ totalDuration: ms }),
  deadline: (_, ms) => ({ deadline: Date.now() + ms }),
};

function abortsAfter(clock, ms, reason) {
  const caller = new AbortController();
  clock.setTimer(clock.now() + ms, () => caller.abort(reason));
  return { signal: caller.signal };
}

for (const [name, givesUp] of Object.entries(GIVING_UP)) {
  for (const [patience, state] of [
    [50, "CLOSED"],
    [3000, "OPEN"],
  ]) {
    test(`${name} after ${patience} ms leaves the breaker ${state}`, async () => {
      const { policy, clock } = manualPolicy(TIMED);
      const work = ({ signal }) => takes(clock, 60_000, signal);
      const calls = Array.from({ length: 10 }, () =>
        rejectionOf(policy.execute(work, givesUp(clock, patience))),
      );
      await clock.advance(patience);
      await Promise.all(calls);
      assert.equal(policy.state, state);
    });
  }
}

test("a deadline that was used up in the policy's own queue is not held against the upstream", async () => {
  const bulkhead = { maxConcurrentCalls: 5, queueCapacity: 1000 };
  const { policy, clock } = manualPolicy({ circuitBreaker, bulkhead, timeLimiter: { totalDuration: "2s" } });
  const states = [];
  policy.on("stateChange", ({ to }) => states.push(to));
  for (let count = 0; count < 1000; count++) {
    track(policy.execute(({ signal }) => takes(clock, 100, signal)));
    await clock.advance(15);
  }
  assert.deepEqual(states, []);
});

/** A server with a thread of its own, which answers once this thread has begun to stall. */
async function serverInThread(t) {
  const source = `
    const { parentPort, workerData: shared } = require("node:worker_threads");
    const server = require("node:http").createServer(async (_, response) => {
      Atomics.add(shared, 0, 1);
      while (Atomics.load(shared, 1) === 0) await new Promise((resolve) => setTimeout(resolve, 2));
      response.end("ok");
    });
    server.listen(0, "127.0.0.1", () => parentPort.postMessage(server.address().port));`;
  const shared = new Int32Array(new SharedArrayBuffer(12));
  const worker = new Worker(source, { eval: true, workerData: shared, execArgv: [] });
  t.after(() => worker.terminate());
  const [port] = await once(worker, "message");
  const stall = (ms) => {
    Atomics.store(shared, 1, 1);
    Atomics.wait(shared, 2, 0, ms);
  };
  return { url: `http://127.0.0.1:${port}`, arrived: () => Atomics.load(shared, 0), stall };
}

for (const timeLimiter of [{ timeoutDuration: "1h" }, false]) {
  test(`a stall of the event loop that makes no timeout late is no slowness either: ${JSON.stringify(timeLimiter)}`, async (t) => {
    const { url, arrived, stall } = await serverInThread(t);
    const policy = new Policy("api", {
      circuitBreaker: { ...circuitBreaker, slowCallDurationThreshold: "1.8s" },
      timeLimiter,
    });
    const calls = Array.from({ length: 10 }, () => policy.fetch(url).then((response) => response.text()));
    await until(() => arrived() === 10);
    setImmediate(() => stall(2200));
    assert.deepEqual(await Promise.all(calls), Array(10).fill("ok"));
    assert.deepEqual([windowOf(policy), policy.snapshot().slowCalls], [[10, 0], 0]);
  });
}

test("an attempt that succeeds after its timeout, before its retry, ends the call", async () => {
  const settings = { circuitBreaker, retry: { waitDuration: 500 }, timeLimiter: { timeoutDuration: "1s" } };
  const { policy, clock } = manualPolicy({ ...settings, bulkhead: {} });
  let commits = 0;
  const call = policy.execute(() => takes(clock, 1200).then(() => ++commits));
  await clock.advance(10_000);
  assert.deepEqual(
    [await call, commits, windowOf(policy), policy.snapshot().concurrentCalls],
    [1, 1, [1, 1], 0],
  );
});

test("a value that is dropped for a retry has its signal aborted, and the one that is served has not", async () => {
  const { policy } = manualPolicy({ retry: { waitDuration: 0 } });
  const signals = [];
  const classify = ({ value }) => value === 1 && { outcome: "failure" };
  await policy.execute(({ signal }) => signals.push(signal), { classify });
  assert.deepEqual(
    signals.map(({ aborted }) => aborted),
    [true, false],
  );
});

test("an inner policy's refusal is not held against the outer one's upstream, nor retried", async () => {
  const inner = manualPolicy({ bulkhead: { maxConcurrentCalls: 0 } }).policy;
  const outer = manualPolicy({ circuitBreaker, retry: { waitDuration: 0 } }).policy;
  let runs = 0;
  for (const work of [
    () => inner.execute(fail),
    () => inner.stream(fail),
    () => inner.fetch("http://127.0.0.1"),
  ]) {
    const error = await rejectionOf(outer.execute(() => ++runs && work()));
    assert.equal(error.code, "BULKHEAD_FULL");
  }
  assert.deepEqual([runs, windowOf(outer)], [3, [0, 0]]);
});

test("the caller's signal aborts the work's after the call has resolved, even after a collection", async () => {
  const { policy } = manualPolicy(TIMED);
  const caller = new AbortController();
  const open = ({ signal }) => {
    const stream = { isStopped: false };
    signal.addEventListener("abort", () => Object.assign(stream, { isStopped: true }));
    return stream;
  };
  const streams = [await policy.execute(open, caller), await policy.execute(open, caller)];
  const context = await policy.execute((given) => given, caller);
  let collections = 0;
  await until(() => gc() ?? ++collections === 3);
  caller.abort();
  assert.deepEqual(
    [...streams.map(({ isStopped }) => isStopped), context.signal.aborted],
    [true, true, true],
  );
});

test("a long-lived signal keeps none of the signals that it could abort", async () => {
  const { policy } = manualPolicy(TIMED);
  const caller = new AbortController();
  const signals = [];
  for (let count = 0; count < 100; count++) {
    await policy.execute(({ signal }) => ({ number: signals.push(new WeakRef(signal)) }), caller);
  }
  assert.equal(getEventListeners(caller.signal, "abort").length, 0);
  await until(() => gc() ?? signals.filter((signal) => signal.deref()).length < 5);
});
