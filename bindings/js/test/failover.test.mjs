// The rules of a fail-over are tested in the core. These tests are about its face in JavaScript.

import assert from "node:assert/strict";
import { test } from "node:test";
import { errorCode, Failover, ManualClock, Registry } from "tripline";
import { manualWork } from "./manual.mjs";
import { endless, refusedUrl, sample, until, upstream } from "./support.mjs";

const unavailable = () => Object.assign(new Error("unavailable"), { status: 503 });
const TARGETS = { a: "client A", b: "client B" };
/** Work that fails at these targets, and elsewhere gives the target. */
const failingAt =
  (...names) =>
  ({ target, targetName }) => {
    if (names.includes(targetName)) throw unavailable();
    return target;
  };
const hangs = ({ signal }) =>
  new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

test("a failed attempt goes to the next target with no wait, and the events and the log name the target", async () => {
  const lines = [];
  const logger = { info() {}, warn: (line) => lines.push(line), error() {} };
  const api = new Failover("api", TARGETS, { retry: {} }, { clock: new ManualClock(), logger });
  const events = [];
  api.on("retry", ({ policy, key, delayMs, error }) => events.push([policy, key, delayMs, error.message]));
  api.policy("b").on("success", ({ key, attempts }) => events.push([key, attempts]));

  assert.equal(await api.execute(failingAt("a")), "client B");
  assert.deepEqual(events, [
    ["api", "a", 0, "unavailable"],
    ["b", 2],
  ]);
  assert.match(lines.join(), /^api\[a\]: attempt 1 failed, retry in 0ms \(.*unavailable/);
});

test("the attempts of a call share their idempotency key, and each settles its own target's cost", async () => {
  const api = new Failover(
    "api",
    TARGETS,
    { costLimiter: { limitForPeriod: 100 } },
    { clock: new ManualClock() },
  );
  const keys = new Set();
  await api.execute(
    (attempt) => {
      keys.add(attempt.idempotencyKey);
      attempt.settle(attempt.attempt);
      return failingAt("a")(attempt);
    },
    { cost: 50 },
  );
  assert.deepEqual(
    [keys.size, ...["a", "b"].map((name) => api.policy(name).snapshot().availableCost)],
    [1, 99, 98],
  );
});

test("when every target refuses, the error has each cause and the earliest time, and the fallback gets it", async () => {
  const rateLimiter = { limitForPeriod: 1, limitRefreshPeriod: "5s", timeoutDuration: 0 };
  const api = new Failover("api", TARGETS, { circuitBreaker: {}, rateLimiter }, { clock: new ManualClock() });
  api.policy("a").transitionTo("FORCED_OPEN");
  await api.execute(failingAt());
  const error = await api.execute(failingAt(), { fallback: (error) => error });

  assert.equal(
    error.message,
    "api: every target refused the call (a: the circuit breaker is open; b: the rate limit is reached)",
  );
  assert.deepEqual([errorCode(error), error.retryAfterMs, error.attempts], ["RATE_LIMITED", 5000, 0]);
  assert.deepEqual(error.causes, [
    { targetName: "a", code: "CIRCUIT_BREAKER_OPEN" },
    { targetName: "b", code: "RATE_LIMITED", retryAfterMs: 5000 },
  ]);
});

test("a timeout and a hedge each go to the next target, and leave no slot behind", async () => {
  for (const settings of [{ timeLimiter: { timeoutDuration: 100 } }, { hedge: { delay: 100 } }]) {
    const clock = new ManualClock();
    const api = new Failover("api", TARGETS, { ...settings, bulkhead: {} }, { clock });
    const call = api.execute((attempt) => (attempt.targetName === "a" ? hangs(attempt) : attempt.target), {
      idempotent: true,
    });
    await clock.advance(100);
    assert.equal(await call, "client B");
    await clock.advance(1);
    assert.deepEqual(
      ["a", "b"].map((name) => api.policy(name).snapshot().concurrentCalls),
      [0, 0],
    );
  }
});

test("the caller's signal ends the call, which goes to no other target", async () => {
  const api = new Failover("api", TARGETS, { preset: "standard" });
  const caller = new AbortController();
  const tried = [];
  const call = api.execute((attempt) => tried.push(attempt.targetName) && hangs(attempt), {
    signal: caller.signal,
  });
  caller.abort(new Error("stop"));
  await assert.rejects(call, { message: "stop" });
  assert.deepEqual(tried, ["a"]);
});

test("a stream fails over until its first item, and never after", async () => {
  const api = new Failover("api", { a: 0, b: 1, c: 2 });
  async function* open({ target: items, targetName }) {
    for (let item = 0; item < items; item++) yield targetName;
    throw unavailable();
  }
  const seen = [];
  await assert.rejects(async () => {
    for await (const item of await api.stream(open)) seen.push(item);
  }, /unavailable/);
  assert.deepEqual(seen, ["b"]);
});

test("setTargets keeps the state of the targets that stay, and a call in flight at one that goes", async () => {
  const api = new Failover("api", TARGETS, { circuitBreaker: {}, bulkhead: {} });
  api.policy("b").transitionTo("OPEN");
  let fail;
  const call = api.execute(({ target, targetName }) =>
    targetName === "a"
      ? new Promise((_, reject) => {
          fail = reject;
        })
      : target,
  );
  api.setTargets({ b: "new client B", c: "client C" });
  api.setTargets({ b: "new client B", d: "client D" });
  fail(unavailable());

  assert.deepEqual([await call, api.policy("b").state], ["client D", "OPEN"]);
  assert.throws(() => api.policy("a"), { name: "TypeError", message: /one of b, d/ });
  api.reconfigure({ circuitBreaker: {}, retry: { maxAttempts: 1 } });
  assert.deepEqual([api.policy("b").state, api.policy("d").settings.retry.maxAttempts], ["OPEN", 1]);
});

test("drain waits for the calls in flight, and dispose lets them finish", async () => {
  const api = new Failover("api", TARGETS);
  let finish;
  const call = api.execute(
    () =>
      new Promise((resolve) => {
        finish = resolve;
      }),
  );
  const drained = api.drain();
  await assert.rejects(api.execute(failingAt()), { code: "SERVICE_UNAVAILABLE" });
  api.dispose();
  finish("done");
  assert.deepEqual([await call, await drained], ["done", true]);
  await assert.rejects(api.execute(failingAt()), /disposed/);
});

test("targets that are not named are refused", () => {
  for (const targets of [undefined, {}, ["a"], new Map([["a", 1]])]) {
    assert.throws(() => new Failover("api", targets), { name: "TypeError", message: /the targets must be/ });
  }
  assert.throws(() => new Failover("api", TARGETS, { failover: { order: "random" } }), {
    name: "SettingsError",
  });
});

test("in a registry a target is a key, a declared policy replaces its settings, and a reload keeps the state", async () => {
  const config = (maxAttempts) => ({
    policies: {
      api: { circuitBreaker: {}, retry: { maxAttempts } },
      "api/b": { bulkhead: { maxConcurrentCalls: 7 } },
    },
  });
  const registry = new Registry(config(1), { maxKeys: 3 });
  const api = registry.failover("api", TARGETS);
  assert.equal(api.policy("a"), registry.get("api", "a"));
  assert.equal(api.policy("b").settings.bulkhead.maxConcurrentCalls, 7);
  await assert.rejects(api.execute(failingAt("a")), { code: "SERVICE_UNAVAILABLE" });

  for (let key = 0; key < 20; key++) registry.get("api", key);
  registry.reload(config(2));
  assert.equal(await registry.failover("api", TARGETS).execute(failingAt("a")), "client B");
  assert.equal(api.policy("a").snapshot().failedCalls, 2);
});

test("a registry drains its fail-overs' calls too", async () => {
  const clock = new ManualClock();
  const registry = new Registry({ policies: { api: {} } }, { clock });
  void registry.failover("api", TARGETS).execute(() => new Promise(() => {}));
  const drained = registry.drain({ timeout: 50 });
  await clock.advance(50);
  assert.equal(await drained, false);
});

test("fetch joins the path to each target's base, and sends a target's headers to it alone", async (t) => {
  const eu = await upstream(t, 503);
  const us = await upstream(t, 200);
  const api = new Failover("api", {
    down: await refusedUrl(),
    eu: { url: `${eu.url}/v1/?region=eu`, headers: { "x-api-key": "eu key" } },
    us: new URL(`${us.url}/v2`),
  });
  const response = await api.fetch("/flights?from=FRA", {
    method: "PUT",
    body: "seat",
    headers: { "x-trace": "7" },
  });

  assert.equal(await response.text(), "reply 1");
  const seen = [eu, us].map(({ requests: [{ path, body, headers }] }) => [
    path,
    body,
    headers["x-trace"],
    headers["x-api-key"],
  ]);
  assert.deepEqual(seen, [
    ["/v1/flights?region=eu&from=FRA", "seat", "7", "eu key"],
    ["/v2/flights?from=FRA", "seat", "7", undefined],
  ]);
});

test("a POST moves on from a refused connection or key, but not from a 503", async (t) => {
  const [denied, failing, well] = await Promise.all([401, 503, 200].map((status) => upstream(t, status)));
  const targets = { down: await refusedUrl(), denied: denied.url, failing: failing.url, well: well.url };
  const response = await new Failover("api", targets).fetch("/book", { method: "POST", body: "seat" });
  assert.deepEqual([response.status, failing.requests.length, well.requests.length], [503, 1, 0]);
});

test("no path and no redirect takes a request or a key to another host", async (t) => {
  const other = await upstream(t, 200);
  const own = await upstream(t, [307, { location: other.url }]);
  const api = new Failover("api", { own: { url: `${own.url}/v1`, headers: { "x-api-key": "key" } } });
  const host = new URL(other.url).host;
  for (const path of [
    other.url,
    `//${host}/`,
    `\\\\${host}`,
    "/../admin",
    "/%2e%2e/admin",
    new URL(other.url),
  ]) {
    await assert.rejects(api.fetch(path), { name: "TypeError", message: /^the path must be/ }, String(path));
  }
  for (const path of [`@${host}/`, `.${host}`, ""]) assert.equal((await api.fetch(path)).status, 307);
  assert.deepEqual([own.requests.length, other.requests.length], [3, 0]);
  await assert.rejects(
    new Failover("api", { a: "secret" }).fetch("/"),
    /the target "a" must be an HTTP base URL/,
  );
});

test("a response's body keeps its target's slot", async (t) => {
  const { url } = await upstream(t, endless(200));
  const api = new Failover("api", { a: url, b: url }, { bulkhead: { maxConcurrentCalls: 1 } });
  const responses = [await api.fetch("/"), await api.fetch("/")];
  await assert.rejects(api.fetch("/"), { code: "BULKHEAD_FULL" });
  api.setTargets({ b: url });
  await Promise.all(responses.map(({ body }) => body.cancel()));
  await until(() => api.policy("b").snapshot().concurrentCalls === 0);
});

test("the samples of the page run", async (t) => {
  const [eu, us] = await Promise.all([503, [200, {}, "[]"]].map((reply) => upstream(t, reply)));
  Object.assign(process.env, { EU_URL: eu.url, US_URL: us.url, US_KEY: "key" });
  assert.deepEqual((await sample("Regions", "docs/failover.md")).flights, []);
  assert.equal((await sample("Any client", "docs/failover.md")).answer, "spare says hello");
  assert.equal(
    (await sample("From a config file", "docs/failover.md")).llm.policy("spare").name,
    "llm/spare",
  );
});

test("reconfigure names a setting that is not plain data in a SettingsError", () => {
  const failover = new Failover("api", { a: 1, b: 2 });
  assert.throws(() => failover.reconfigure({ retry: { waitDuration: () => 1 } }), {
    name: "SettingsError",
    path: "retry.waitDuration",
  });
});

test("a target that is added during a drain takes no call", async () => {
  const api = new Failover("api", TARGETS, { retry: {} });
  await api.drain();
  api.setTargets({ c: "client C" });
  await assert.rejects(api.execute(failingAt()), { code: "SERVICE_UNAVAILABLE" });
});

test("each target has a policy of its own, even in a full registry", async () => {
  const logger = { info() {}, warn() {}, error() {} };
  const registry = new Registry({ policies: { api: { circuitBreaker: {} } } }, { maxKeys: 1, logger });
  registry.get("api", "tenant").transitionTo("OPEN");
  const api = registry.failover("api", TARGETS);
  assert.deepEqual([api.policy("a").key, await api.execute(failingAt())], ["a", "client A"]);
  assert.equal(registry.get("api", "stranger").key, "(overflow)");
});

test("setTargets with the same names gives the new values, and makes a disposed policy anew", async () => {
  const api = new Failover("api", TARGETS, { retry: {} });
  api.setTargets({ a: "new client A", b: "client B" });
  assert.equal(await api.execute(failingAt()), "new client A");
  api.policy("a").dispose();
  api.setTargets(TARGETS);
  assert.deepEqual([await api.execute(failingAt()), api.policy("a").state], ["client A", "CLOSED"]);
});

test("a late error of an earlier attempt does not end one that runs in shadow mode after a reload", async () => {
  const clock = new ManualClock();
  const settings = { timeLimiter: { timeoutDuration: 100 }, circuitBreaker: {} };
  const api = new Failover("api", TARGETS, settings, { clock });
  const work = manualWork();
  const call = api.execute(work);
  api.reconfigure({ ...settings, mode: "shadow" });
  api.policy("b").transitionTo("FORCED_OPEN");
  await clock.advance(100);
  work.runs[0].reject(unavailable());
  await clock.advance(1);
  work.runs[1].resolve("served");
  assert.deepEqual([await call, work.runs[1].attempt], ["served", 2]);
});
