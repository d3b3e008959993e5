// What shows only in a process of its own: exit, start-up, memory and a second copy of the package.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

function run(script, prelude = "") {
  const source = `${prelude}; const { Policy, ResilienceError, errorCode } = await import("tripline"); ${script}`;
  const options = { encoding: "utf8", timeout: 120_000 };
  return execFileSync(process.execPath, ["--expose-gc", "--input-type=module", "-e", source], options).trim();
}

test("a finished call leaves no timer that holds the process", () => {
  const script = `
    const policy = new Policy("api", { timeLimiter: { timeoutDuration: "1h" }, bulkhead: { maxConcurrentCalls: 1, maxWaitDuration: "1h" } });
    await Promise.allSettled([policy.execute(async () => 1), policy.execute(() => Promise.reject(new Error()))]);
    await policy.execute(async () => 1);
    console.log(process.getActiveResourcesInfo().includes("Timeout"));`;
  assert.equal(run(script), "false");
});

test("a pending timeout or backoff does hold the process", () => {
  const script = `
    const policy = new Policy("api", { timeLimiter: { timeoutDuration: 30 }, retry: { waitDuration: 30 } });
    await policy.execute(() => 1);
    console.log(await policy.execute(({ attempt }) => (attempt < 3 ? new Promise(() => {}) : "retried")));`;
  assert.equal(run(script), "retried");
});

test("a breaker recovers in a loop that never yields to timers, whatever the wall clock does", () => {
  const script = `
    const policy = new Policy("api", { circuitBreaker: { initialState: "OPEN", waitDurationInOpenState: 20 } });
    Date.now = () => 0;
    while (!(await policy.execute(() => true, { fallback: () => false })));
    console.log(policy.state);`;
  assert.equal(run(script), "HALF_OPEN");
});

test("making a policy draws no random number and makes no timer or signal", () => {
  const prelude = `
    const used = [];
    for (const [owner, name] of [[Math, "random"], [globalThis, "setTimeout"], [globalThis, "AbortController"]]) {
      owner[name] = function () { used.push(name); };
    }`;
  assert.equal(run(`new Policy("api", { preset: "standard" }); console.log(used.length);`, prelude), "0");
});

test("policies without a seed do not wait in step", () => {
  const script = `
    const settings = { circuitBreaker: { slidingWindowSize: 1, randomizedWaitFactor: 0.2 } };
    const waits = Array.from({ length: 200 }, () => {
      const policy = new Policy("api", settings);
      policy.record(policy.acquire(), "failure");
      return Math.round(policy.acquire().retryAfterMs / 1000);
    });
    console.log(new Set(waits).size);`;
  assert.ok(Number(run(script)) > 15);
});

test("an error from a second copy of the package is recognised", () => {
  const script = `
    const other = (await import("node:module")).createRequire(process.cwd() + "/")("./dist/index.cjs");
    const error = await new other.Policy("api", { bulkhead: { maxConcurrentCalls: 0 } }).execute(() => 1).catch((e) => e);
    console.log(other.Policy === Policy, error instanceof ResilienceError, errorCode(error));`;
  assert.equal(run(script), "false true BULKHEAD_FULL");
});

test("memory stays flat over mixed calls on one long-lived signal, and over dropped policies", () => {
  const script = `
    const calls = Number(process.env.TRIPLINE_SOAK_CALLS ?? 200000);
    const { signal } = new AbortController();
    const policy = new Policy("api", {
      circuitBreaker: { slidingWindowType: "TIME_BASED", slidingWindowSize: 2, failureRateThreshold: 100 },
      retry: { waitDuration: 0 }, timeLimiter: {}, bulkhead: { maxConcurrentCalls: 300, queueCapacity: 500 },
    });
    policy.on("retry", () => {});
    const error = new Error("down");
    const one = (index) => {
      const controller = index % 97 === 0 ? new AbortController() : undefined;
      const work = ({ attempt }) => (index % 11 === 0 && attempt <= index % 4 ? Promise.reject(error) : index);
      const call = policy.execute(work, { signal: controller?.signal ?? signal, fallback: () => 0 });
      controller?.abort("left");
      return call;
    };
    async function usedAfter(count) {
      for (let done = 0; done < count; done += 1000) {
        await Promise.allSettled(Array.from({ length: 1000 }, (_, index) => one(index)));
        for (let made = 0; made < 50; made++) new Policy("dropped", { circuitBreaker: {} });
        if (done % 20000 === 0) gc();
      }
      gc();
      await new Promise(setImmediate);
      gc();
      const { heapUsed, external } = process.memoryUsage();
      return heapUsed + external;
    }
    const before = await usedAfter(100000);
    const growth = (await usedAfter(calls)) - before;
    console.log(JSON.stringify({ growth, ...policy.snapshot() }));`;
  const { growth, concurrentCalls, queuedCalls } = JSON.parse(run(script));
  assert.deepEqual([concurrentCalls, queuedCalls], [0, 0]);
  assert.ok(growth < 2_000_000, `grew by ${growth} bytes`);
});

test("a stack overflow in the caller's code leaves the engine working", () => {
  const script = `
    const policy = new Policy("api", { circuitBreaker: {} });
    // On the way back, the engine is asked with every amount of stack left.
    const dive = (depth) => {
      try { dive(depth + 1); } catch { deepest ||= depth; }
      if (depth > deepest - 500) policy.snapshot();
    };
    let deepest = 0;
    policy.snapshot();
    dive(0);
    console.log(await new Policy("other", { preset: "standard" }).execute(() => "alive"));`;
  assert.equal(run(script), "alive");
});

test("work that never settles gives its slot back once it is collected", () => {
  const script = `
    const policy = new Policy("api", { bulkhead: { maxConcurrentCalls: 1 } });
    policy.execute(() => new Promise(() => {}));
    while (policy.snapshot().concurrentCalls > 0) {
      gc();
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
    console.log(await policy.execute(() => "alive"));`;
  assert.equal(run(script), "alive");
});

test("a stream holds the process only while somebody waits for it or for its slot", () => {
  const script = `
    async function* stalls() {
      yield 1;
      await new Promise(() => {});
    }
    await new Policy("unread", { timeLimiter: { idleTimeout: "1h" } }).stream(stalls);
    const policy = new Policy("api", { timeLimiter: { idleTimeout: 30 }, bulkhead: { maxConcurrentCalls: 1, queueCapacity: 1 } });
    await policy.stream(stalls);
    const items = await policy.stream(stalls);
    await items.next();
    console.log(await items.next().catch(errorCode));`;
  assert.equal(run(script), "TIMEOUT");
});

test("work that never settles is forgotten once it is collected", () => {
  const script = `
    const policy = new Policy("api", { bulkhead: { maxConcurrentCalls: 1e6 } });
    for (let count = 0; count < 50000; count++) {
      policy.execute(() => new Promise(() => {}), count % 2 ? { signal: new AbortController().signal } : undefined);
    }
    while (policy.snapshot().concurrentCalls > 5000) {
      gc();
      await new Promise(setImmediate);
    }
    console.log(await policy.execute(() => "alive"));`;
  assert.equal(run(script), "alive");
});
