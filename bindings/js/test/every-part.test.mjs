// Storms with every part on. `SEED` names the first, and `STORMS` asks for a longer search.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { track } from "./manual.mjs";
import { TARGETS, Traffic } from "./mixed-traffic.mjs";

const FIRST_SEED = Number(process.env.SEED ?? 1);
const STORMS = Number(process.env.STORMS ?? 20);
const HOUR = 3_600_000;

async function storm(traffic, disturb = () => {}) {
  for (let step = 0; step < 150; step++) {
    if (step > 20 && traffic.random() < 0.1) traffic.changeConditions();
    disturb();
    for (let calls = traffic.pick(1, 1, 2, 12); calls > 0; calls--) traffic.startCall();
    await traffic.clock.advance(traffic.pick(0, 3, 20, 20, 150, 900));
  }
}

async function assertNothingIsLeft(traffic) {
  // A patient call would go on trying an upstream that stayed down.
  traffic.heal();
  await traffic.clock.advance(HOUR);
  assert.deepEqual(traffic.faults.slice(0, 1), []);
  assert.deepEqual([...traffic.open], [], "these calls never ended");
  const { bulkhead, rateLimiter, costLimiter } = traffic.settings;
  for (const policy of traffic.policies()) {
    const left = policy.snapshot();
    assert.deepEqual(
      [left.concurrentCalls, left.queuedCalls, left.availableConcurrentCalls],
      [0, 0, bulkhead?.maxConcurrentCalls],
    );
    assert.deepEqual(
      [left.availablePermissions, left.availableCost],
      [rateLimiter?.limitForPeriod, costLimiter?.limitForPeriod],
    );
  }
}

/** After a while of health, every policy serves every call. */
async function assertRecovers(traffic) {
  if (traffic.settings.chaos) return;
  for (const subject of [...traffic.policies(), traffic.failover]) {
    let calls;
    for (let round = 0; round < 15; round++) {
      calls = [1, 2].map(() => track(subject.execute(() => traffic.sleep(20))));
      await traffic.clock.advance(2_000);
    }
    assert.deepEqual(
      calls.map((call) => call.error ?? call.status),
      ["resolved", "resolved"],
    );
  }
}

async function assertDrains(traffic) {
  const drained = track(traffic.registry.drain({ timeout: 1 }));
  await traffic.clock.advance(1);
  assert.equal(drained.value, true, "a call is still counted as open");
}

function forEachSeed(name, run) {
  test(name, async () => {
    for (let seed = FIRST_SEED; seed < FIRST_SEED + STORMS; seed++) {
      const traffic = new Traffic(seed);
      await run(traffic).catch((error) => {
        error.message = `SEED=${seed} ${JSON.stringify(traffic.settings)}\n${error.message}`;
        throw error;
      });
    }
  });
}

forEachSeed(
  "a storm keeps every limit and deadline, leaks nothing, and is recovered from",
  async (traffic) => {
    await storm(traffic);
    await assertNothingIsLeft(traffic);
    await assertRecovers(traffic);
    await assertDrains(traffic);
  },
);

forEachSeed("reloads, new targets and an operator's moves in a storm leak nothing", async (traffic) => {
  await storm(traffic, () => {
    const chance = traffic.random();
    if (chance < 0.04) traffic.reload();
    else if (chance < 0.06)
      traffic.failover.setTargets(traffic.pick(TARGETS, { us: "us" }, { asia: "asia", eu: "eu" }));
    else if (chance < 0.08) traffic.pick(...traffic.policies()).transitionTo(traffic.pick("OPEN", "CLOSED"));
    else if (chance < 0.09) traffic.pick(...traffic.policies()).reset();
  });
  await assertNothingIsLeft(traffic);
  await assertRecovers(traffic);
  await assertDrains(traffic);
});

forEachSeed("a drain in a storm resolves once the last call has ended", async (traffic) => {
  await storm(traffic);
  const drained = track(traffic.registry.drain({ timeout: HOUR / 2 }));
  for (let calls = 0; calls < 10; calls++) traffic.startCall();
  await assertNothingIsLeft(traffic);
  assert.equal(drained.value, true);
});

test("memory stays flat over many storms through one registry", async () => {
  const traffic = new Traffic(FIRST_SEED);
  async function usedAfter(storms) {
    for (let count = 0; count < storms; count++) {
      await storm(traffic, () => traffic.random() < 0.02 && traffic.reload());
    }
    await assertNothingIsLeft(traffic);
    for (let round = 0; round < 3; round++) {
      gc();
      await traffic.clock.advance(0);
    }
    const { heapUsed, external } = process.memoryUsage();
    return heapUsed + external;
  }
  const before = await usedAfter(5);
  const growth = (await usedAfter(STORMS)) - before;
  assert.ok(growth < 2_000_000, `grew by ${growth} bytes`);
  assert.equal(getEventListeners(traffic.longLived, "abort").length, 0);
});
