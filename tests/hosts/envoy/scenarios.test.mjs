import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertWaits, scratch, startProxy, times } from "./harness.mjs";

const file = join(scratch, "application.yml");
writeFileSync(
  file,
  `
resilience4j:
  circuitbreaker:
    instances:
      amadeus: &breaker { slidingWindowSize: 10, minimumNumberOfCalls: 5, failureRateThreshold: 50,
                          waitDurationInOpenState: 10s, permittedNumberOfCallsInHalfOpenState: 3 }
      fares: *breaker
      slow: &slowness { slidingWindowSize: 10, minimumNumberOfCalls: 10, slowCallRateThreshold: 50,
                        slowCallDurationThreshold: 2s, waitDurationInOpenState: 5s, permittedNumberOfCallsInHalfOpenState: 2 }
      fast: *slowness
  retry:
    instances:
      amadeus: &retry { maxAttempts: 3, waitDuration: 1s, exponentialBackoffMultiplier: 2, maxWaitDuration: 10s,
                        retryStatuses: [503, 504] }
      fares: *retry
      location: { maxAttempts: 3, waitDuration: 1s, exponentialBackoffMultiplier: 2, retryStatuses: [5xx],
                  failAfterMaxAttempts: true }
  timelimiter:
    instances:
      amadeus: &timeout { timeoutDuration: 10s, cancelRunningFuture: true }
      fares: *timeout
  thread-pool-bulkhead:
    instances:
      pool: { maxThreadPoolSize: 3, coreThreadPoolSize: 3, queueCapacity: 2 }
`,
);
const names = { amadeus: {}, fares: {}, slow: {}, fast: {}, location: {}, pool: {} };
const proxy = await startProxy(names, { file });
after(proxy.finish);

// They use the real waits, so they run side by side.
describe("whole systems", { concurrency: true }, () => {
  test("flight search: retries, opens, refuses, probes and closes", async () => {
    const exhausted = await proxy.call("amadeus", [503, 504, 503]);
    assert.equal(exhausted.status, 503);
    assertWaits(exhausted, [1_000, 2_000]);
    assert.equal((await proxy.call("amadeus", [401])).status, 401);
    assert.equal((await proxy.call("amadeus", [500])).status, 500);

    const refused = await proxy.call("amadeus", [200]);
    assert.deepEqual([refused.status, refused.code, refused.seen.length], [503, "CIRCUIT_BREAKER_OPEN", 0]);
    await proxy.untilState("amadeus", "OPEN");
    await proxy.untilStat(
      "tripline_circuitbreaker_failure_rate_shifted_basis_points",
      { name: "amadeus" },
      8_100,
    );

    await sleep(Number(refused.headers["retry-after"]) * 1_000 + 10);
    for (let probe = 0; probe < 3; probe++) assert.equal((await proxy.call("amadeus", [200])).status, 200);
    await proxy.untilState("amadeus", "CLOSED");

    await proxy.untilLogged(/\[info\].*amadeus: circuit breaker went from HALF_OPEN to CLOSED/);
    const lines = [...proxy.log().matchAll(/\[(\w+)\]\[wasm\].*: amadeus: (.*)/g)];
    assert.deepEqual(lines.map(([, level, text]) => `${level} ${text}`).sort(), [
      "error gave up after 3 attempts (HTTP 503)",
      "info circuit breaker went from HALF_OPEN to CLOSED",
      "warning attempt 1 failed, retry in 1s (HTTP 503)",
      "warning attempt 2 failed, retry in 2s (HTTP 504)",
      "warning circuit breaker went from CLOSED to OPEN",
      "warning circuit breaker went from OPEN to HALF_OPEN",
    ]);
    await proxy.untilStat("tripline_retries_total", { name: "amadeus" }, 2);
    await proxy.untilStat("tripline_call_duration_seconds_bucket", { name: "amadeus", le: "+Inf" }, 6);
    assert.ok(
      (await proxy.stat("tripline_call_duration_seconds_bucket", { name: "amadeus", le: "2.5" })) < 6,
    );
  });

  test("flight search: an attempt is cancelled after ten seconds", async () => {
    const start = performance.now();
    const response = await proxy.call("fares", ["hang", 200]);
    assert.ok(response.status === 200 && performance.now() - start >= 11_000);
    await proxy.untilLogged(/\[error\].*fares: attempt 1 timed out after 1\d/);
    await proxy.untilStat("resilience4j_timelimiter_calls_total", { name: "fares", kind: "timeout" }, 1);
  });

  test("gateway: slowness opens the slow route alone, and only two probes pass", async () => {
    const delayed = (response) => setTimeout(() => response.end(), 2_100);
    const round = (count) =>
      Promise.all(
        times(2 * count, (index) => (index % 2 ? proxy.call("slow", [delayed]) : proxy.call("fast", [200]))),
      );
    const responses = await round(9);
    await proxy.untilState("slow", "CLOSED");
    responses.push(...(await round(1)), ...(await round(90)));
    assert.equal(responses.filter(({ code }) => code === "CIRCUIT_BREAKER_OPEN").length, 90);
    await proxy.untilJudged("fast", "successful", 100);
    await proxy.untilState("fast", "CLOSED");

    await sleep(5_100);
    const probes = times(2, () => proxy.call("slow", ["hang"]));
    for (const probe of probes) await probe.arrived();
    assert.equal((await proxy.call("slow", [200])).code, "CIRCUIT_BREAKER_OPEN");
    for (const probe of probes) probe.abort();
  });

  test("gateway: a thread pool's equivalent runs three, queues two and refuses the rest", async () => {
    const running = times(3, () => proxy.call("pool", ["hang"]));
    for (const call of running) await call.arrived();
    const queued = times(2, () => proxy.call("pool", [200]));
    await proxy.untilQueued("pool", 2);
    assert.equal((await proxy.call("pool", [200])).code, "BULKHEAD_FULL");
    for (const call of running) call.seen[0].response.end();
    for (const call of [...running, ...queued]) assert.equal((await call).status, 200);
  });

  test("location: Retry-After is obeyed in seconds and as a date, three times at most", async () => {
    const seconds = { status: 503, headers: { "retry-after": "2" } };
    const date = {
      status: 503,
      headers: { date: "Sun, 06 Nov 1994 08:49:37 GMT", "retry-after": "Sun, 06 Nov 1994 08:49:40 GMT" },
    };
    const response = await proxy.call("location", [seconds, date, seconds]);
    assertWaits(response, [2_000, 3_000]);
    assert.deepEqual(
      [response.status, response.code, response.headers["retry-after"]],
      [503, "SERVICE_UNAVAILABLE", "2"],
    );
  });

  test("location: any 5xx backs off, and a redirect keeps its Retry-After", async () => {
    const redirect = { status: 307, headers: { location: "/elsewhere", "retry-after": "5" } };
    const response = await proxy.call("location", [501, 507, redirect]);
    assertWaits(response, [1_000, 2_000]);
    assert.deepEqual([response.status, response.headers["retry-after"]], [307, "5"]);
  });
});
