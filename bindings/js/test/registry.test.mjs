import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { ManualClock, Registry } from "tripline";
import { loadRegistry } from "tripline/node";

const tree = (circuitBreaker = {}, parts = {}) => ({
  policies: {
    api: {
      circuitBreaker: { consecutiveFailures: 1, waitDurationInOpenState: "10s", ...circuitBreaker },
      ...parts,
    },
  },
});
const fail = (policy) => policy.record(policy.acquire(), "failure");

function flood(registry, count = 50) {
  for (let n = 0; n < count; n++) registry.get("api", `flood ${n}`);
}

function pending(policy) {
  let finish;
  const result = policy.execute(() => new Promise((resolve) => (finish = resolve)));
  return { result, finish: (value) => finish(value) };
}

test("a name and a key each have one policy", () => {
  const registry = new Registry(tree());
  assert.equal(registry.get("api"), registry.get("api"));
  assert.equal(registry.get("api", "a"), registry.get("api", "a"));
  fail(registry.get("api", "a"));
  assert.deepEqual(
    ["a", "", undefined].map((key) => registry.get("api", key).state),
    ["OPEN", "CLOSED", "CLOSED"],
  );
  assert.equal(registry.health().components.circuitBreakers.details.api.status, "CIRCUIT_OPEN");
  assert.throws(() => registry.get("apl"), { name: "SettingsError", message: /known names are: api/ });
  assert.equal(registry.get("api", 5), registry.get("api", "5"));
  for (const key of [{}, null, Number.NaN]) assert.throws(() => registry.get("api", key), TypeError);
  assert.throws(() => new Registry(tree(), { maxKeys: 0 }), TypeError);
});

test("the flight-search file waits 1s and 2s, opens, and probes after 10s", async () => {
  const clock = new ManualClock();
  const policy = (await loadRegistry("tests/data/configs/flight-search.yml", { clock })).get("amadeus");
  const times = [];
  const search = () => {
    times.push(clock.now());
    throw new Error("down");
  };
  for (const code of ["SERVICE_UNAVAILABLE", "CIRCUIT_BREAKER_OPEN"]) {
    const rejection = assert.rejects(policy.execute(search), { code });
    await clock.advance(3_000);
    await rejection;
  }
  assert.deepEqual(times, [0, 1_000, 3_000, 3_000, 4_000]);
  await clock.advance(8_001);
  assert.deepEqual(
    [1, 2, 3, 4].map(() => policy.acquire().permitted),
    [true, true, true, false],
  );
});

test("a reload keeps an open breaker's remaining time and its listeners", async () => {
  const clock = new ManualClock();
  const registry = new Registry(tree(), { clock });
  const policy = registry.get("api", "a");
  const states = [];
  policy.on("stateChange", ({ to }) => states.push(to));
  fail(policy);
  await clock.advance(4_000);
  registry.reload(tree({ slidingWindowSize: 7 }));
  assert.equal(registry.get("api", "a"), policy);
  assert.equal(policy.settings.circuitBreaker.slidingWindowSize, 7);
  assert.equal(policy.acquire().retryAfterMs, 6_001);

  registry.reload(tree({ initialState: "FORCED_OPEN" }));
  registry.reload(tree());
  assert.deepEqual(states, ["OPEN", "FORCED_OPEN", "CLOSED"]);
});

test("a reload lets calls in flight settle, and admits waiters to new slots", async () => {
  const slots = (maxConcurrentCalls) => tree({}, { bulkhead: { maxConcurrentCalls, queueCapacity: 5 } });
  const registry = new Registry(slots(1));
  const policy = registry.get("api");
  const first = pending(policy);
  const second = policy.execute(() => "second");
  registry.reload(slots(2));
  assert.equal(await second, "second");
  first.finish("first");
  assert.equal(await first.result, "first");
  assert.equal(policy.snapshot().availableConcurrentCalls, 2);
});

test("a bad reload changes nothing", () => {
  const registry = new Registry(tree({ slidingWindowSize: 7 }));
  const bad = {
    policies: { ...tree({ slidingWindowSize: 9 }).policies, other: { retry: { maxAttempts: 0 } } },
  };
  assert.throws(() => registry.reload(bad), {
    name: "SettingsError",
    path: "policies.other.retry.maxAttempts",
  });
  assert.equal(registry.get("api").settings.circuitBreaker.slidingWindowSize, 7);
});

test("open, forced and busy keys outlast a flood", async () => {
  const registry = new Registry(tree(), { maxKeys: 4 });
  const keys = ["idle", "open", "forced", "busy"];
  const before = keys.map((key) => registry.get("api", key));
  fail(before[1]);
  before[2].transitionTo("FORCED_OPEN");
  const call = pending(before[3]);
  flood(registry);
  assert.deepEqual(
    keys.map((key, at) => registry.get("api", key) === before[at]),
    [false, true, true, true],
  );
  call.finish();
  await call.result;
});

test("an evicted policy that is used again rejoins, with its listeners", async () => {
  const registry = new Registry(tree(), { maxKeys: 2 });
  const held = registry.get("api", "held");
  const states = [];
  held.on("stateChange", ({ to }) => states.push(to));
  flood(registry);
  registry.reload(tree({ slidingWindowSize: 7 }));
  assert.equal(await held.execute(() => "works"), "works");
  fail(held);
  assert.deepEqual([states, held.settings.circuitBreaker.slidingWindowSize], [["OPEN"], 7]);
  assert.equal(registry.get("api", "held"), held);
});

test("an evicted policy shares its key's state with its successor, and works on after its name went", async () => {
  const registry = new Registry(tree(), { maxKeys: 3 });
  const [replaced, nameless, busy] = ["a", "b", "c"].map((key) => registry.get("api", key));
  const states = [];
  replaced.on("stateChange", ({ to }) => states.push(to));
  const call = pending(busy);
  flood(registry);
  const successor = registry.get("api", "a");
  fail(replaced);
  assert.deepEqual([replaced.state, successor.state], ["OPEN", "OPEN"]);
  assert.notEqual(replaced, successor);
  successor.reset();
  assert.deepEqual(states, ["OPEN", "CLOSED"]);
  call.finish("done");
  assert.equal(await call.result, "done");
  registry.reload({ policies: {} });
  fail(nameless);
  assert.equal(nameless.state, "OPEN");
});

test("a registry's listener hears every policy, present and future, until it is removed", async () => {
  const registry = new Registry(tree());
  const [early, heard] = [registry.get("api"), []];
  const stop = registry.on("stateChange", ({ policy, key, message }) => heard.push([policy, key, message]));
  registry.on("rejected", ({ message }) => heard.push(message));
  fail(early);
  fail(registry.get("api", 7));
  stop();
  fail(registry.get("api", "unheard"));
  await assert.rejects(registry.get("api", 7).execute(() => {}));
  assert.deepEqual(heard, [
    ["api", undefined, "api: circuit breaker went from CLOSED to OPEN"],
    ["api", "7", "api[7]: circuit breaker went from CLOSED to OPEN"],
    "api[7]: a call was refused with CIRCUIT_BREAKER_OPEN",
  ]);
  assert.throws(() => registry.on("opened", () => {}), /one of stateChange/);
});

test("log lines, errors and events name the key, as text", async () => {
  const lines = [];
  const registry = new Registry(tree(), { logger: logTo(lines) });
  const policy = registry.get("api", "eu\nwest");
  policy.on("stateChange", ({ key }) => lines.push(key));
  fail(policy);
  assert.deepEqual(lines, ["api[eu\\nwest]: circuit breaker went from CLOSED to OPEN", "eu\nwest"]);
  await assert.rejects(
    policy.execute(() => {}),
    { policy: "api", key: "eu\nwest", message: "api[eu\\nwest]: the circuit breaker is open" },
  );
});

const oneAnHour = { rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: "1h", timeoutDuration: 0 } };

function logTo(lines) {
  const keep = (line) => lines.push(line);
  return { info: keep, warn: keep, error: keep };
}

test("every tenant's limit holds with twenty-five thousand tenants, also through a policy that was kept", async () => {
  const registry = new Registry({ policies: { search: oneAnHour } }, { clock: new ManualClock() });
  const kept = registry.get("search", 0);
  let admitted = 0;
  for (let call = 0; call < 50_000; call++) {
    await registry.get("search", call % 25_000).execute(() => admitted++, { fallback() {} });
  }
  assert.equal(admitted, 25_000);
  assert.equal(kept.acquire().code, "RATE_LIMITED");
});

test("a result counts though its key was packed between acquire and record", () => {
  const registry = new Registry(tree());
  const policy = registry.get("api", "slow");
  const permit = policy.acquire();
  flood(registry, 25_000);
  policy.record(permit, "failure");
  assert.equal(registry.get("api", "slow").state, "OPEN");
});

test("a listener on one key still hears of it after a great many other keys", () => {
  const registry = new Registry(tree());
  const states = [];
  registry.get("api", "heard").on("stateChange", ({ to }) => states.push(to));
  flood(registry, 40_000);
  fail(registry.get("api", "heard"));
  assert.deepEqual(states, ["OPEN"]);
});

test("past maxKeys, new keys share one policy, with one warning", async () => {
  const [lines, clock] = [[], new ManualClock()];
  const registry = new Registry(
    { policies: { api: oneAnHour } },
    { maxKeys: 3, logger: logTo(lines), clock },
  );
  const admitted = (keys) => [...keys].filter((key) => registry.get("api", key).acquire().permitted).join("");
  assert.equal(admitted("abcdefabcdef"), "abcd");
  assert.equal(registry.get("api", "x"), registry.get("api", "y"));
  assert.equal(lines.length, 1);
  assert.match(lines[0], /^api: the registry is full \(maxKeys is 3\)/);
  await clock.advance(3_600_000);
  assert.equal(admitted("xyz"), "xyz");
});

test("a drain waits for every key's calls, and refuses those of new keys", async () => {
  const clock = new ManualClock();
  const registry = new Registry(tree(), { clock });
  const calls = ["eu", "us"].map((key) => pending(registry.get("api", key)));
  const impatient = registry.drain({ timeout: "1s" });
  const patient = registry.drain();
  await assert.rejects(
    registry.get("api", "new").execute(() => {}),
    { code: "SERVICE_UNAVAILABLE", attempts: 0 },
  );
  calls[0].finish();
  await clock.advance(1_000);
  assert.equal(await impatient, false);
  calls[1].finish();
  assert.equal(await patient, true);
});

test("a fleet's limit with no shareState gets one warning, at its first call", () => {
  const lines = [];
  const policies = { shared: { rateLimiter: { scope: "fleet" } }, own: oneAnHour };
  const registry = new Registry({ policies }, { logger: logTo(lines), seed: 1 });
  const keyed = ["a", "b"].map((key) => registry.get("shared", key));
  registry.get("own").acquire();
  assert.deepEqual(lines, []);
  for (const policy of keyed) policy.acquire();
  assert.equal(lines.length, 1);
  assert.match(lines[0], /^"shared": a limit has scope: fleet, but shareState was not called/);
});

test("a disposed policy leaves the registry", async () => {
  const registry = new Registry(tree());
  registry.get("api").dispose();
  const policy = registry.get("api");
  assert.equal(await policy.execute(() => 1), 1);
  registry.dispose();
  await assert.rejects(
    policy.execute(() => 1),
    /disposed/,
  );
  assert.throws(() => registry.get("api"), /disposed/);
});

test("distinct keys and names leave memory flat, even in one synchronous loop", () => {
  const registry = new Registry({ policies: { default: { preset: "standard" } } }, { maxKeys: 100 });
  const usedAfter = (round) => {
    for (let n = 0; n < 30_000; n++) {
      registry.get("api", `${round} ${n}`);
      registry.get(`${round} ${n}`);
    }
    globalThis.gc();
    const { heapUsed, external } = process.memoryUsage();
    return heapUsed + external;
  };
  const first = usedAfter(1);
  assert.ok(usedAfter(2) - first < 2_000_000);
});

test("what is no file is refused by name", async () => {
  await assert.rejects(loadRegistry("tests/data/configs"), { code: "EISDIR", message: /configs'$/ });
  await assert.rejects(loadRegistry(undefined), /must be a path or a URL, but got undefined/);
});

const yaml = (attempts) => `policies:\n  api:\n    retry:\n      maxAttempts: ${attempts}\n`;

async function watched(t, prepare) {
  const folder = mkdtempSync(join(tmpdir(), "tripline-"));
  const at = (name) => join(folder, name);
  prepare(at);
  const reports = new EventEmitter();
  const report = (error) => reports.emit("report", error instanceof Error ? error.message : "reloaded");
  const registry = await loadRegistry(at("config.yml"), { watch: true, onReload: report, onError: report });
  // Watching alone does not keep the process alive.
  const alive = setTimeout(() => {}, 60_000);
  t.after(() => {
    clearTimeout(alive);
    registry.close();
    rmSync(folder, { recursive: true });
  });
  const policy = registry.get("api");
  const next = async () =>
    `${(await once(reports, "report"))[0]}; attempts ${policy.settings.retry.maxAttempts}`;
  return { at, next };
}

test("watching survives bad files, a deletion and an editor's rename", async (t) => {
  const { at, next } = await watched(t, (at) => writeFileSync(at("config.yml"), yaml(50)));
  for (const [text, message] of [
    ["", /found no policy.*attempts 50$/],
    ["policies: {", /line \d.*attempts 50$/],
    [yaml(50).slice(0, -2), /middle of a line.*attempts 50$/],
    [yaml(4), /^reloaded; attempts 4$/],
  ]) {
    writeFileSync(at("config.yml"), text);
    assert.match(await next(), message);
  }
  rmSync(at("config.yml"));
  assert.match(await next(), /ENOENT.*attempts 4$/);
  writeFileSync(at("config.yml~"), yaml(6));
  renameSync(at("config.yml~"), at("config.yml"));
  assert.equal(await next(), "reloaded; attempts 6");
});

test("watching waits for the rest of a file that stops at a line's end, and follows a profile's file", async (t) => {
  const lines = (attempts) => [`policies.api.retry.maxAttempts: ${attempts}\n`, "policies.other: {}\n"];
  const { at, next } = await watched(t, (at) => writeFileSync(at("config.yml"), lines(5).join("")));
  const report = next();
  writeFileSync(at("config.yml"), lines(6)[0]);
  assert.equal(await Promise.race([report, new Promise((done) => setTimeout(done, 1_000, "none"))]), "none");
  writeFileSync(at("config.yml"), lines(7).join(""));
  assert.equal(await report, "reloaded; attempts 7");
  writeFileSync(at("config-default.yml"), lines(8)[0]);
  assert.equal(await next(), "reloaded; attempts 8");
});

test("watching tells when a broken file has been put back as it was", async (t) => {
  const { at, next } = await watched(t, (at) => writeFileSync(at("config.yml"), yaml(5)));
  rmSync(at("config.yml"));
  assert.match(await next(), /ENOENT/);
  writeFileSync(at("config.yml"), yaml(5));
  assert.equal(await next(), "reloaded; attempts 5");
});

test("text of every width crosses into the engine whole", () => {
  const names = ["é€😀", "a b", "😀", "z"];
  const policies = new Map(names.map((name) => [name, { fallback: { body: `${name} ` } }]));
  const registry = new Registry({ "\ud83d": "\ude00", "": "", policies });
  assert.deepEqual(
    registry.names.map((name) => registry.get(name).settings.fallback.body),
    names.map((name) => `${name} `),
  );
});

test("a tree that is not plain data is refused with its place", () => {
  assert.throws(() => new Registry(tree({}, { retry: { retryMethods: new Set(["POST"]) } })), {
    message: "policies.api.retry.retryMethods: got a Set, but it must be plain data",
  });
  assert.throws(() => new Registry({ list: new Array(2 ** 31) }), /limit of 4 MiB/);
});

test("watching follows a ConfigMap's symlink swaps", async (t) => {
  const publish = (at, attempts) => {
    mkdirSync(at(`..v${attempts}`));
    writeFileSync(at(`..v${attempts}/config.yml`), yaml(attempts));
    symlinkSync(`..v${attempts}`, at("..data_tmp"));
    renameSync(at("..data_tmp"), at("..data"));
    rmSync(at(`..v${attempts - 1}`), { recursive: true, force: true });
  };
  const { at, next } = await watched(t, (at) => {
    publish(at, 1);
    symlinkSync("..data/config.yml", at("config.yml"));
  });
  for (const attempts of [2, 3]) {
    publish(at, attempts);
    assert.equal(await next(), `reloaded; attempts ${attempts}`);
  }
});

test("a key keeps the slot of its permit while others come, and gets it back at record", () => {
  const registry = new Registry(
    { policies: { api: { bulkhead: { maxConcurrentCalls: 1 } } } },
    { maxKeys: 1 },
  );
  const policy = registry.get("api", "first");
  const permit = policy.acquire();
  registry.get("api", "second");
  assert.equal(policy.acquire().code, "BULKHEAD_FULL");
  policy.record(permit, "success");
  assert.deepEqual(policy.acquire(), { permitted: true, waitMs: 0 });
});

test("a permit is recorded and retried through later lookups of a key that was evicted meanwhile", () => {
  const registry = new Registry({ policies: { api: { retry: {} } } }, { maxKeys: 2 });
  const flood = () => [1, 2, 3, 4].map((key) => registry.get("api", key));
  const first = registry.get("api", "ann");
  const permit = first.acquire();
  flood();
  assert.notEqual(registry.get("api", "ann"), first);
  assert.equal(registry.get("api", "ann").record(permit, "failure").retryInMs, 500);
  flood();
  assert.throws(() => registry.get("api").acquire({ retryOf: permit }), TypeError);
  assert.equal(registry.get("api", "ann").acquire({ retryOf: permit }).permitted, true);
});

test("chaos is logged once for all keys, each time that a reload turns it on", () => {
  const lines = [];
  const logger = { info() {}, warn: (line) => lines.push(line), error() {} };
  const config = (errorRate) => ({ policies: { api: { retry: {}, chaos: { errorRate } } } });
  const registry = new Registry(config(5), { logger });
  for (let key = 0; key < 100; key++) registry.get("api", key);
  for (const errorRate of [0, 5]) registry.reload(config(errorRate));
  assert.equal(lines.filter((line) => line.includes("chaos is on")).length, 2);
});
