import assert from "node:assert/strict";
import { test } from "node:test";
import { ManualClock, Policy } from "tripline";

function setUp(settings) {
  const clock = new ManualClock();
  return { clock, policy: new Policy("upstream", settings, { clock, seed: 1 }) };
}

/** Calls that end when the test's clock says so. */
function timers(clock) {
  let pending = [];
  return {
    until: (at) => new Promise((resolve) => pending.push({ at, resolve })),
    async run(millis, step, onStep = () => {}) {
      for (const end = clock.now() + millis; clock.now() < end; ) {
        onStep();
        await clock.advance(step);
        for (const { at, resolve } of pending) if (at <= clock.now()) resolve();
        pending = pending.filter(({ at }) => at > clock.now());
        await clock.advance(0);
      }
    },
  };
}

const fail = () => Promise.reject(new Error("down"));
const codeOf = (promise) => promise.then(() => "OK").catch((error) => error.code ?? error.message);

test("the budget holds the retries of an outage to a fifth of the calls", async () => {
  const loads = [];
  for (const budget of [false, true]) {
    const { clock, policy } = setUp({ retry: { maxAttempts: 3, waitDuration: 10, budget } });
    let attempts = 0;
    const work = () => {
      attempts += 1;
      return fail();
    };
    const calls = [];
    await timers(clock).run(5000, 10, () => calls.push(codeOf(policy.execute(work))));
    await clock.advance(1000);
    assert.deepEqual(new Set(await Promise.all(calls)), new Set(["SERVICE_UNAVAILABLE"]));
    loads.push(attempts / calls.length);
  }
  assert.equal(loads[0], 3);
  assert.ok(loads[1] >= 1.15 && loads[1] <= 1.25, `${loads[1]}`);
});

for (const [name, status, headers] of [
  ["Retry-After", 429, { "retry-after": "10" }],
  ["a spent RateLimit quota", 200, { ratelimit: '"default";r=0;t=10' }],
  ["a spent X-RateLimit quota", 200, { "x-ratelimit-remaining": "0", "x-ratelimit-reset": "10" }],
]) {
  test(`${name} holds back every caller until the reset`, async () => {
    const { clock, policy } = setUp({ retry: { maxAttempts: 1, retryAfterScope: "policy" } });
    await policy.execute(() => new Response(null, { status, headers }));
    await clock.advance(1000);
    assert.deepEqual({ ...policy.acquire() }, { permitted: false, code: "RATE_LIMITED", retryAfterMs: 9000 });
    assert.equal(await codeOf(policy.execute(() => {}, { totalDuration: "5s" })), "RATE_LIMITED");

    const waiting = [1, 2, 3].map(() => policy.execute(() => clock.now()));
    await clock.advance(9000);
    assert.deepEqual(await Promise.all(waiting), [10_000, 10_000, 10_000]);
  });
}

test("a crowd that waited for a quota does not stampede at the reset", async () => {
  const { clock, policy } = setUp({ retry: { maxAttempts: 5, retryAfterScope: "policy" } });
  const time = timers(clock);
  const used = [];
  let throttled = 0;
  const send = async () => {
    const second = Math.floor(clock.now() / 1000);
    used[second] = (used[second] ?? 0) + 1;
    const isOver = used[second] > 50;
    throttled += Number(isOver);
    await time.until(clock.now() + 10);
    return new Response(null, isOver ? { status: 429, headers: { "retry-after": "1" } } : {});
  };
  const calls = [];
  await time.run(5000, 10, () => calls.push(policy.execute(send)));
  await time.run(20_000, 10);
  assert.ok((await Promise.all(calls)).every((response) => response.ok));
  assert.ok(throttled > 0 && throttled <= 25, `${throttled} 429s for 250 calls over the quota`);
});

test("after the breaker closes, the admitted share rises gradually", async () => {
  const { clock, policy } = setUp({
    circuitBreaker: {
      slidingWindowSize: 1,
      waitDurationInOpenState: "1s",
      permittedNumberOfCallsInHalfOpenState: 1,
      rampUpDuration: "10s",
    },
  });
  await codeOf(policy.execute(fail));
  await clock.advance(1001);
  await policy.execute(() => {});
  assert.equal(policy.state, "CLOSED");
  for (const share of [0.1, 0.55, 1]) {
    const codes = await Promise.all(Array.from({ length: 500 }, () => codeOf(policy.execute(() => {}))));
    const refused = codes.filter((code) => code === "CIRCUIT_BREAKER_OPEN").length;
    assert.ok(Math.abs(1 - refused / 500 - share) < 0.06, `${refused} refused at a share of ${share}`);
    await clock.advance(5000);
  }
});

test("the adaptive limit follows the upstream's capacity down and up", async () => {
  const { clock, policy } = setUp({ bulkhead: { adaptive: { minLimit: 2, maxLimit: 100 } } });
  const time = timers(clock);
  for (const workers of [20, 5, 20]) {
    const freeAt = Array(workers).fill(0);
    const work = () => {
      freeAt.push(Math.max(freeAt.shift(), clock.now()) + 50);
      return time.until(freeAt.at(-1));
    };
    const limits = [];
    await time.run(6000, 10, () => {
      for (let call = 0; call < 8; call++) codeOf(policy.execute(work));
      limits.push(policy.snapshot().maxAllowedConcurrentCalls);
    });
    const median = limits.slice(-200).sort((a, b) => a - b)[100];
    assert.ok(median >= workers && median <= 2 * workers, `a limit of ${median} for ${workers} workers`);
  }
});

test("a hedge overtakes a slow attempt, which is cancelled and is no failure", async () => {
  const { clock, policy } = setUp({ hedge: { delay: 100 }, circuitBreaker: {}, bulkhead: {} });
  const signals = [];
  const work = ({ attempt, signal }) => {
    signals.push(signal);
    if (attempt === 2) return clock.now();
    return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  };
  const call = policy.execute(work, { idempotent: true });
  await clock.advance(100);
  assert.equal(await call, 100);
  assert.deepEqual([signals[0].aborted, signals[1].aborted], [true, false]);
  const { bufferedCalls, failedCalls, concurrentCalls } = policy.snapshot();
  assert.deepEqual([bufferedCalls, failedCalls, concurrentCalls], [1, 0, 0]);
});

test("a percentile hedges only slow calls, and only those marked idempotent", async () => {
  const { clock, policy } = setUp({ hedge: { percentile: 95 } });
  const time = timers(clock);
  const attemptsOf = async (millis, options) => {
    let attempts = 0;
    const call = policy.execute(() => time.until(clock.now() + (++attempts === 1 ? millis : 20)), options);
    await time.run(millis, 10);
    await call;
    return attempts;
  };
  for (let call = 0; call < 60; call++) assert.equal(await attemptsOf(20, { idempotent: true }), 1);
  assert.equal(await attemptsOf(200, { idempotent: true }), 2);
  assert.equal(await attemptsOf(200), 1);
});
