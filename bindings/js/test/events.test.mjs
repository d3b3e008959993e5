// Listeners and the log.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fail, hang, manualPolicy, rejectionOf, track } from "./manual.mjs";

const NAMES = ["stateChange", "retry", "rejected", "timeout", "success", "failure", "fallback"];

function recordingLogger() {
  const lines = [];
  const at = (level) => (text) => lines.push(`${level} ${text}`);
  return { lines, info: at("info"), warn: at("warn"), error: at("error") };
}

test("events tell a call's story in order, with its context", async () => {
  const settings = { circuitBreaker: { slidingWindowSize: 3 }, retry: { maxAttempts: 2 }, timeLimiter: {} };
  const { clock, policy } = manualPolicy(settings);
  const events = [];
  for (const name of NAMES) {
    policy.on(name, ({ policy: _, error, ...rest }) => events.push([name, rest, error?.message]));
  }
  await policy.execute(() => 1, { context: "a" });
  track(
    policy.execute(({ attempt }) => (attempt === 1 ? hang() : fail()), { context: "b", fallback: () => 0 }),
  );
  await clock.advance(2000);
  await rejectionOf(policy.execute(fail, { context: "c" }));
  const gaveUp = "api: gave up after 2 attempts";
  assert.deepEqual(events, [
    ["success", { context: "a", attempts: 1, durationMs: 0 }, undefined],
    ["timeout", { context: "b", attempt: 1, afterMs: 1000 }, undefined],
    ["retry", { context: "b", attempt: 1, delayMs: 500 }, "the attempt timed out"],
    ["stateChange", { context: "b", from: "CLOSED", to: "OPEN" }, undefined],
    ["failure", { context: "b", code: "SERVICE_UNAVAILABLE", attempts: 2, durationMs: 1500 }, gaveUp],
    ["fallback", { context: "b", code: "SERVICE_UNAVAILABLE" }, gaveUp],
    ["rejected", { context: "c", code: "CIRCUIT_BREAKER_OPEN", retryAfterMs: 59_501 }, undefined],
  ]);
});

test("the log has one line for each retry, timeout, giving up and change of state", async () => {
  const logger = recordingLogger();
  const { clock, policy } = manualPolicy(
    { circuitBreaker: { slidingWindowSize: 3 }, retry: {}, timeLimiter: {} },
    { logger },
  );
  track(
    policy.execute(({ attempt }) => (attempt === 2 ? hang() : Promise.reject(new Error("a\nforged line")))),
  );
  await clock.advance(5000);
  policy.reset();
  assert.deepEqual(logger.lines, [
    "warn api: attempt 1 failed, retry in 500ms (a\\nforged line)",
    "error api: attempt 2 timed out after 1s",
    "warn api: attempt 2 failed, retry in 500ms (TimeoutError: the attempt timed out)",
    "warn api: circuit breaker went from CLOSED to OPEN",
    "error api: gave up after 3 attempts (a\\nforged line)",
    "info api: circuit breaker went from OPEN to CLOSED",
  ]);
});

test("a listener or a logger that throws changes no result", async () => {
  const logger = { ...recordingLogger(), warn: () => assert.fail("broken logger") };
  const { policy } = manualPolicy({ retry: { waitDuration: 0 } }, { logger });
  let heard = 0;
  policy.on("success", () => assert.fail("broken"));
  policy.on("success", async () => assert.fail("broken later"));
  policy.on("success", () => heard++);
  assert.equal(await policy.execute(({ attempt }) => (attempt === 1 ? fail() : "done")), "done");
  assert.equal(heard, 1);
  assert.equal(logger.lines.filter((line) => line.includes("a success listener")).length, 2);
});

test("a listener may unsubscribe, call the policy, abort the call and dispose the policy", async () => {
  const { policy } = manualPolicy({ retry: {}, bulkhead: { maxConcurrentCalls: 1 } });
  const [controller, nested] = [new AbortController(), []];
  const off = policy.on("retry", () => {
    off();
    nested.push(policy.execute(() => "nested"));
    controller.abort("left");
    policy.dispose();
  });
  assert.equal(await rejectionOf(policy.execute(fail, controller)), "left");
  assert.deepEqual(await Promise.all(nested), ["nested"]);
});

test("a timed transition is announced by whoever looks first", async () => {
  const circuitBreaker = { initialState: "OPEN", automaticTransitionFromOpenToHalfOpenEnabled: true };
  const { clock, policy } = manualPolicy({ circuitBreaker });
  const changes = [];
  policy.on("stateChange", ({ to }) => changes.push(to));
  await clock.advance(60_000);
  assert.deepEqual([policy.state, policy.state, changes], ["HALF_OPEN", "HALF_OPEN", ["HALF_OPEN"]]);
});

test("every listener hears of changes in order, even of one that a listener makes", async () => {
  const { policy } = manualPolicy({ circuitBreaker: { consecutiveFailures: 1 } });
  const heard = [];
  policy.on("stateChange", ({ to }) => to === "OPEN" && policy.reset());
  policy.on("stateChange", ({ to }) => heard.push(to));
  await rejectionOf(policy.execute(fail));
  assert.deepEqual(heard, ["OPEN", "CLOSED"]);
});
