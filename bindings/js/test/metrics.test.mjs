import assert from "node:assert/strict";
import { test } from "node:test";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { AggregatorRegistry, Registry as PromRegistry } from "prom-client";
import { Failover, ManualClock, Policy, Registry } from "tripline";
import { registerMetrics as registerOtel } from "tripline/otel";
import { registerMetrics } from "tripline/prom-client";

const down = () => Promise.reject(new Error("down"));
const BREAKER = { circuitBreaker: { slidingWindowSize: 2 } };

function exported(source, promRegistry = new PromRegistry()) {
  const remove = registerMetrics(source, promRegistry);
  const scrape = async () => {
    const lines = (await promRegistry.metrics()).split("\n").filter((line) => /^\w/.test(line));
    const samples = new Map(lines.map((line) => line.split(/ (?=\S+$)/)).map(([key, n]) => [key, Number(n)]));
    assert.equal(samples.size, lines.length, "a series stands twice");
    return samples;
  };
  return { promRegistry, remove, scrape };
}

function observed(source) {
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })();
  const meter = new MeterProvider({ readers: [reader] }).getMeter("test");
  const stop = registerOtel(source, meter);
  const collect = async () => {
    const { resourceMetrics, errors } = await reader.collect();
    assert.deepEqual(errors, []);
    const samples = resourceMetrics.scopeMetrics[0].metrics.flatMap(({ descriptor, dataPoints }) =>
      dataPoints.map(({ attributes, value }) => {
        const labels = Object.entries(attributes).map(([label, text]) => `${label}="${text}"`);
        return [`${descriptor.name}{${labels}}`, value];
      }),
    );
    return new Map(samples);
  };
  return { collect, stop, meter };
}

/** A retried success, then a call whose attempts both time out, then a refusal. */
async function busyRegistry() {
  const clock = new ManualClock();
  const users = {
    circuitBreaker: { slidingWindowSize: 4 },
    retry: { maxAttempts: 2, waitDuration: 100 },
    timeLimiter: { timeoutDuration: 1000 },
    bulkhead: { maxConcurrentCalls: 7 },
  };
  const registry = new Registry({ policies: { users, idle: { rateLimiter: {} } } }, { clock });
  const policy = registry.get("users");
  for (const work of [({ attempt }) => attempt === 2 || down(), () => new Promise(() => {}), assert.fail]) {
    await Promise.all([policy.execute(work, { fallback: () => {} }), clock.advance(3000)]);
  }
  return registry;
}

test("calls show under Resilience4j's names, and only for the parts that a policy has", async () => {
  const samples = await exported(await busyRegistry()).scrape();
  const expected = {
    'resilience4j_circuitbreaker_state{name="users",state="open"}': 1,
    'resilience4j_circuitbreaker_state{name="users",state="closed"}': 0,
    'resilience4j_circuitbreaker_failure_rate{name="users"}': 75,
    'resilience4j_circuitbreaker_calls_seconds_count{name="users",kind="failed"}': 3,
    'resilience4j_circuitbreaker_calls_seconds_sum{name="users",kind="failed"}': 2,
    'resilience4j_circuitbreaker_not_permitted_calls_total{name="users",kind="not_permitted"}': 1,
    'resilience4j_retry_calls_total{name="users",kind="successful_with_retry"}': 1,
    'resilience4j_retry_calls_total{name="users",kind="failed_with_retry"}': 1,
    'resilience4j_timelimiter_calls_total{name="users",kind="timeout"}': 2,
    'resilience4j_timelimiter_calls_total{name="users",kind="failed"}': 1,
    'resilience4j_bulkhead_max_allowed_concurrent_calls{name="users"}': 7,
    'resilience4j_ratelimiter_available_permissions{name="idle"}': 50,
    'resilience4j_ratelimiter_available_permissions{name="users"}': undefined,
    'tripline_refusals_total{name="users",code="CIRCUIT_BREAKER_OPEN"}': 1,
    'tripline_fallbacks_total{name="users",kind="successful"}': 2,
    'tripline_call_duration_seconds_bucket{name="users",le="0.1"}': 1,
    'tripline_call_duration_seconds_bucket{name="users",le="2.5"}': 2,
    'tripline_call_duration_seconds_sum{name="users"}': 2.2,
  };
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, samples.get(key)])), expected);
});

test("keys add no series, and evicting them lowers no counter", async () => {
  const registry = new Registry({ policies: { hosts: BREAKER } }, { maxKeys: 10 });
  const { scrape } = exported(registry);
  const before = await scrape();
  for (let key = 0; key < 500; key++) await registry.get("hosts", `host-${key}`).execute(() => {});
  registry.get("hosts", "bad").transitionTo("OPEN");

  const after = await scrape();
  assert.deepEqual([...after.keys()], [...before.keys()]);
  assert.equal(after.get('tripline_call_duration_seconds_count{name="hosts"}'), 500);
  assert.equal(after.get('tripline_open_circuitbreakers{name="hosts"}'), 1);
});

test("a reload adds and removes series", async () => {
  const registry = new Registry({ policies: { old: BREAKER } });
  const { scrape } = exported(registry);
  await scrape();
  registry.reload({ policies: { new: BREAKER } });
  const names = Array.from((await scrape()).keys(), (key) => key.match(/name="(\w+)"/)[1]);
  assert.deepEqual([...new Set(names)], ["new"]);
});

test("policies outside a registry are measured too, and a name stays text", async () => {
  const name = 'a"} 1\nb\\';
  const policies = new Set([new Policy(name), new Policy(name), new Policy("disposed")]);
  const { scrape, remove } = exported(policies);
  for (const policy of policies) await policy.execute(() => {});
  [...policies][2].dispose();

  const samples = await scrape();
  assert.equal(samples.get(String.raw`tripline_call_duration_seconds_count{name="a\"} 1\nb\\"}`), 2);
  assert.equal(samples.has('tripline_call_duration_seconds_count{name="disposed"}'), false);
  remove();
  assert.equal((await scrape()).size, 0);
});

test("a state change that a scrape notices reaches the listeners", async () => {
  const clock = new ManualClock();
  const settings = { circuitBreaker: { automaticTransitionFromOpenToHalfOpenEnabled: true } };
  const registry = new Registry({ policies: { a: settings } }, { clock });
  const alone = new Policy("a", settings, { clock });
  for (const [source, policy] of [
    [registry, registry.get("a")],
    [alone, alone],
  ]) {
    const { scrape } = exported(source);
    const states = [];
    policy.on("stateChange", ({ to }) => states.push(to));
    policy.transitionTo("OPEN");
    await clock.advance(60_001);
    assert.equal((await scrape()).get('resilience4j_circuitbreaker_state{name="a",state="half_open"}'), 1);
    assert.deepEqual(states, ["OPEN", "HALF_OPEN"]);
  }
});

test("prom-client's default labels, OpenMetrics and cluster aggregation work", async () => {
  const registry = await busyRegistry();
  const { promRegistry, scrape } = exported(
    registry,
    new PromRegistry(PromRegistry.OPENMETRICS_CONTENT_TYPE),
  );
  promRegistry.setDefaultLabels({ zone: "b" });
  promRegistry.resetMetrics();
  assert.equal((await scrape()).get('tripline_retries_total{name="users",zone="b"}'), 2);

  const worker = await exported(registry).promRegistry.getMetricsAsJSON();
  const cluster = await AggregatorRegistry.aggregate([worker, worker]).metrics();
  assert.match(cluster, /^tripline_call_duration_seconds_count\{name="users"\} 4$/m);
  assert.match(cluster, /^resilience4j_circuitbreaker_failure_rate\{name="users"\} 75$/m);
});

test("OpenTelemetry gets the same series", async () => {
  const registry = await busyRegistry();
  assert.deepEqual(await observed(registry).collect(), await exported(registry).scrape());
});

test("in OpenTelemetry, a breaker that is removed while open stops showing as open", async () => {
  for (const remove of [
    ({ registry }) => registry.reload({ policies: { other: {} } }),
    ({ registry }) => registry.reload({ policies: { users: { retry: {} } } }),
    ({ stop }) => stop(),
  ]) {
    const registry = await busyRegistry();
    const { collect, stop } = observed(registry);
    const isOpen = async () =>
      (await collect()).get('resilience4j_circuitbreaker_state{name="users",state="open"}');
    assert.equal(await isOpen(), 1);
    remove({ registry, stop });
    assert.deepEqual([await isOpen(), await isOpen()], [0, 0]);
  }
});

test("in OpenTelemetry, a source that takes over from another leaves no gap", async () => {
  const registry = await busyRegistry();
  const { collect, stop, meter } = observed(registry);
  const before = await collect();
  stop();
  registerOtel(registry, meter);
  assert.deepEqual(await collect(), before);
});

test("policies of one name show the parts that any of them has", async () => {
  const policies = [new Policy("users", { retry: {} }), new Policy("users", BREAKER)];
  policies[1].transitionTo("OPEN");
  const samples = await exported(policies).scrape();
  assert.equal(samples.get('resilience4j_circuitbreaker_state{name="users",state="open"}'), 1);
  assert.equal(samples.get('tripline_retries_total{name="users"}'), 0);
});

test("a wrong source is refused at once", () => {
  assert.throws(() => registerMetrics(new PromRegistry()), /the source must be a Registry/);
  assert.throws(() => registerOtel(["users"]), /must be a Policy/);
});

test("a fail-over is measured by the targets that it has at each scrape", async () => {
  const api = new Failover("api", { a: 1 }, BREAKER);
  const { scrape } = exported(api);
  api.setTargets({ a: 1, b: 2 });
  api.policy("b").transitionTo("OPEN");
  assert.equal((await scrape()).get('resilience4j_circuitbreaker_state{name="api",state="open"}'), 1);
});
