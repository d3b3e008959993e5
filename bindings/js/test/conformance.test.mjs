// Replays the recorded decisions and the Retry-After cases through the package.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { parseRetryAfter } from "tripline";
import { manualPolicy, track } from "./manual.mjs";

const TRACES = process.env.TRIPLINE_TRACES ?? "tests/data/traces";
const MOVES = {
  forceOpen: "FORCED_OPEN",
  disable: "DISABLED",
  metricsOnly: "METRICS_ONLY",
  close: "CLOSED",
  open: "OPEN",
  halfOpen: "HALF_OPEN",
};

function cases(path) {
  const lines = readFileSync(path, "utf8").trim().split("\n");
  assert.ok(lines.length > 1, `${path} has its cases`);
  return lines.map((line) => JSON.parse(line));
}

/** Runs each step at its time, and compares what `play` observed with the step's own keys. */
async function replay(t, file, part, start) {
  let count = 0;
  for (const { name, config, steps } of cases(`${TRACES}/${file}`)) {
    const { clock, policy } = manualPolicy({ [part]: config });
    const play = start(policy, clock);
    for (const step of steps) {
      await clock.advance(step.t - clock.now());
      for (const [key, observed] of Object.entries(await play(step))) {
        const expected = key.endsWith("Rate") ? Math.fround(step[key]) : step[key];
        if (key in step) assert.equal(observed, expected, `${name}, ${key} of ${JSON.stringify(step)}`);
      }
      count++;
    }
  }
  t.diagnostic(`${count} steps`);
}

function breakerPlayer(policy, calls) {
  return async ({ op, id }) => {
    let permitted;
    if (op === "acquire") permitted = await calls.begin(id);
    else if (op === "reset") policy.reset();
    else if (op in MOVES) policy.transitionTo(MOVES[op]);
    else if (op !== "tick") await calls.end(id, op);
    const { bufferedCalls, failedCalls, slowCalls, ...readings } = policy.snapshot();
    return { ...readings, permitted, buffered: bufferedCalls, failed: failedCalls, slow: slowCalls };
  };
}

test("the breaker decides as Resilience4j does, through acquire and record", (t) =>
  replay(t, "breaker.jsonl", "circuitBreaker", (policy) => {
    const permits = new Map();
    return breakerPlayer(policy, {
      begin: (id) => permits.set(id, policy.acquire()).get(id).permitted,
      end: (id, outcome) => policy.record(permits.get(id), outcome),
    });
  }));

test("the breaker decides as Resilience4j does, through execute", (t) =>
  replay(t, "breaker.jsonl", "circuitBreaker", (policy, clock) => {
    const running = new Map();
    return breakerPlayer(policy, {
      begin(id) {
        track(policy.execute(() => new Promise((success, failure) => running.set(id, { success, failure }))));
        return running.has(id);
      },
      end(id, outcome) {
        const { success, failure } = running.get(id);
        if (outcome === "success") success();
        else failure({ name: outcome === "ignored" ? "ValidationError" : "Error" });
        return clock.advance(0);
      },
    });
  }));

test("the backoff is Resilience4j's", (t) =>
  replay(t, "retry.jsonl", "retry", (policy) => ({ op, attempt }) => {
    const delay = op === "failure" ? policy.nextDelay(attempt) : null;
    return { retry: delay !== null, delay };
  }));

test("the rate limiter decides as Resilience4j does", (t) =>
  replay(t, "rate-limiter.jsonl", "rateLimiter", (policy) => ({ permits }) => {
    const { permitted, waitMs } = policy.acquire({ permits, reserve: true });
    return { permitted, wait: waitMs, available: policy.snapshot().availablePermissions };
  }));

test("Retry-After is read in every form", () => {
  for (const { value, now, date, expect_ms, why } of cases("tests/data/retry-after.jsonl")) {
    assert.equal(parseRetryAfter(value, { now: Date.parse(now), date }), expect_ms, why);
  }
  assert.equal(parseRetryAfter(null), null);
  assert.equal(parseRetryAfter("1".repeat(1025)), null);
});
