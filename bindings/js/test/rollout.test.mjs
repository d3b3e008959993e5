// Trying a policy out: its notices, shadow mode, and faults that are injected.

import assert from "node:assert/strict";
import { test } from "node:test";
import { interceptor } from "tripline/undici";
import { fail, manualPolicy, rejectionOf, takes } from "./manual.mjs";
import { endless, RETRY, upstream } from "./support.mjs";
import { agentWith } from "./undici.mjs";

function shadowed(settings) {
  const manual = manualPolicy({ ...settings, mode: "shadow" });
  const reports = [];
  manual.policy.on("shadow", ({ action, code }) => reports.push(`${action} ${code}`));
  return { ...manual, reports };
}

test("a setting that is probably a mistake is logged, to the console if there is no logger", (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const settings = { circuitBreaker: { failureRateThreshold: 0.5 }, rateLimiter: { scope: "fleet" } };
  const { policy } = manualPolicy(settings);
  assert.deepEqual(
    policy.notices.map(({ path }) => path),
    ["circuitBreaker.failureRateThreshold", "rateLimiter.scope"],
  );
  assert.match(
    warn.mock.calls[0].arguments[0],
    /^api: circuitBreaker.failureRateThreshold: this is a percentage/,
  );

  const warnings = [];
  policy.on("warning", ({ message }) => warnings.push(message));
  policy.reconfigure({ chaos: { errorRate: 1 } });
  assert.deepEqual([warnings.length, warn.mock.callCount()], [1, 3]);
  assert.match(warnings[0], /^api: chaos is on/);
});

test("in shadow mode a failure reaches the caller unchanged, after one run and no fallback", async () => {
  const { policy, reports } = shadowed(RETRY);
  const error = new Error("down");
  let runs = 0;
  const work = () => ++runs && Promise.reject(error);
  assert.equal(await rejectionOf(policy.execute(work, { fallback: assert.fail })), error);
  assert.deepEqual([runs, reports.map((report) => report.split(" ")[0])], [1, ["retry"]]);
});

test("in shadow mode a call that would be refused still runs", async () => {
  const { policy, reports } = shadowed({ circuitBreaker: { consecutiveFailures: 1 } });
  await rejectionOf(policy.execute(fail));
  assert.deepEqual([await policy.execute(() => "ran"), reports], ["ran", ["reject CIRCUIT_BREAKER_OPEN"]]);
});

test("in shadow mode a call that would time out is not aborted", async () => {
  const { policy, clock, reports } = shadowed({ timeLimiter: { timeoutDuration: "1s" } });
  const call = policy.execute(({ signal }) => takes(clock, 5000, signal).then(() => "late"));
  await clock.advance(5000);
  assert.deepEqual([await call, reports], ["late", ["timeout TIMEOUT"]]);
});

test("in shadow mode a body that stalls is not cut", async (t) => {
  const { url, requests } = await upstream(t, endless(200));
  const { policy, clock } = shadowed({ timeLimiter: { idleTimeout: "1s" } });
  const text = (await policy.fetch(url)).text();
  await clock.advance(60_000);
  requests[0].response.end();
  assert.equal(await text, "start");
});

test("chaos fails an attempt in place of the work, and says that it is on", async () => {
  const lines = [];
  const log = (line) => lines.push(line);
  const logger = { info: log, warn: log, error: log };
  const { policy } = manualPolicy({ ...RETRY, chaos: { errorRate: 100 } }, { logger });
  assert.match(lines[0], /^api: .*chaos/);
  await assert.rejects(policy.execute(assert.fail), { code: "SERVICE_UNAVAILABLE", attempts: 3 });
  assert.equal(policy.snapshot().failedCalls, 3);
});

test("chaos gives an HTTP client its status, and sends nothing", async (t) => {
  const { url, requests } = await upstream(t, 200);
  const { policy } = manualPolicy({ chaos: { errorRate: 100, status: 502 } });
  assert.equal((await policy.fetch(url)).status, 502);
  assert.equal((await agentWith(t, interceptor(policy)).request(url))[0], 502);
  assert.equal(requests.length, 0);
});

test("chaos delays an attempt", async () => {
  const { policy, clock } = manualPolicy({ chaos: { delayRate: 100, delay: "2s" } });
  const call = policy.execute(() => clock.now());
  await clock.advance(5000);
  assert.equal(await call, 2000);
});
