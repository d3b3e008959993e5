// `acquire` and `record`, for callers that drive the loop themselves.

import assert from "node:assert/strict";
import { test } from "node:test";
import { manualPolicy } from "./manual.mjs";

const retry = { maxAttempts: 3, waitDuration: 100, exponentialBackoffMultiplier: 2 };

test("record gives each wait of a call, and null once its attempts are used", () => {
  const { policy } = manualPolicy({ retry });
  const waits = [];
  for (let permit = policy.acquire(); ; permit = policy.acquire({ retryOf: permit })) {
    waits.push(policy.record(permit, "failure").retryInMs);
    if (waits.at(-1) === null) break;
  }
  assert.deepEqual(waits, [100, 200, null]);
});

test("record weighs the status, the server's wait, the breaker and whether the call may be repeated", () => {
  for (const [outcome, settings, options, retryInMs] of [
    ["success", {}, {}, null],
    [{ status: 404 }, {}, {}, null],
    [{ status: 429, headers: { "Retry-After": "7" } }, {}, {}, 7000],
    [{ status: 503 }, { circuitBreaker: { consecutiveFailures: 1 } }, {}, null],
    [{ status: 503 }, {}, { idempotent: false }, null],
  ]) {
    const { policy } = manualPolicy({ retry, ...settings });
    assert.deepEqual(policy.record(policy.acquire(options), outcome), { retryInMs }, JSON.stringify(outcome));
  }
});

test("a retry that is refused can be asked for again, and one that is granted cannot", () => {
  const { policy } = manualPolicy({ retry, bulkhead: { maxConcurrentCalls: 1 } });
  const first = policy.acquire();
  assert.throws(() => policy.acquire({ retryOf: first }), /retryOf needs a permit whose record gave/);
  policy.record(first, "failure");
  const other = policy.acquire();
  assert.equal(policy.acquire({ retryOf: first }).code, "BULKHEAD_FULL");
  policy.record(other, "success");
  assert.equal(policy.acquire({ retryOf: first }).permitted, true);
  assert.throws(() => policy.acquire({ retryOf: first }), /takes it once/);
  assert.throws(
    () => policy.acquire({ retryOf: {} }),
    /retryOf needs a permit that the policy "api" granted/,
  );
});

test("permits that are dropped unrecorded leave no memory behind, and harm none that are kept", async () => {
  const { policy } = manualPolicy({ circuitBreaker: {} });
  const kept = policy.acquire();
  const usedAfterDropping = async (rounds) => {
    for (let round = 0; round < rounds; round++) {
      for (let count = 0; count < 10_000; count++) policy.acquire();
      gc();
      await new Promise((resolve) => setTimeout(resolve, 5));
    }
    return process.memoryUsage().external;
  };
  const before = await usedAfterDropping(5);
  assert.ok((await usedAfterDropping(20)) - before < 10_000_000);
  policy.record(kept, "failure");
  assert.equal(policy.snapshot().failedCalls, 1);
});

test("a retry is announced once, when it is granted", async () => {
  const { policy, clock } = manualPolicy({ retry: {}, rateLimiter: { limitForPeriod: 1 } });
  const retries = [];
  policy.on("retry", ({ attempt }) => retries.push([attempt, clock.now()]));
  const first = policy.acquire();
  policy.record(first, "failure");
  policy.acquire({ retryOf: first });
  await clock.advance(1000);
  policy.acquire({ retryOf: first });
  assert.deepEqual(retries, [[1, 1000]]);
});
