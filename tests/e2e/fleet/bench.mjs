// What sharing costs, against a real server: `VALKEY_SERVER=... node tests/e2e/fleet/bench.mjs`.

import { setImmediate as breathe, setTimeout as sleep } from "node:timers/promises";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";
import { connect } from "./clients.mjs";
import { startServer } from "./support.mjs";

const INSTANCES = 1_000;
const NAMES = Array.from({ length: 100 }, (_, number) => `upstream-${number}`);
const rateLimiter = { limitForPeriod: 2e9, scope: "fleet" };
const config = {
  policies: Object.fromEntries(NAMES.map((name) => [name, { circuitBreaker: {}, rateLimiter }])),
};

const cleanups = [];
const server = await startServer({ after: (cleanup) => cleanups.unshift(cleanup) });
const client = await connect("ioredis", "single", server.url);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function timeCalls() {
  const [alone, shared] = [new Registry(config), new Registry(config)];
  const fleet = shareState(shared, client, { namespace: "calls" });
  await fleet.ready;
  const work = async () => 1;
  const times = [[], []];
  for (let turn = 0; turn < 2_000; turn++) {
    const policy = [alone, shared][turn % 2].get(NAMES[0]);
    const began = performance.now();
    for (let call = 0; call < 10_000; call++) await policy.execute(work);
    times[turn % 2].push((performance.now() - began) * 100);
    await breathe();
  }
  await fleet.stop();
  const [before, after] = times.map((each) => median(each).toFixed(0));
  console.log(`A call through a breaker and a rate limiter: ${before} ns alone, ${after} ns in a fleet`);
}

/** For 3s, the times from the last reply until a key with `part` in its name is set. */
async function timeStep(registry, namespace, part) {
  const times = [];
  let arrived;
  const timedClient = {
    async sendCommand([name, ...words]) {
      if (name === "SET" && words[0].includes(part)) times.push(performance.now() - arrived);
      const reply = await client.call(name, words);
      arrived = performance.now();
      return reply;
    },
  };
  const fleet = shareState(registry, timedClient, { namespace });
  await sleep(3_000);
  await fleet.stop();
  return times;
}

/** Times the step between the reports' arrival and the summary's departure. */
async function timeMerges(policies) {
  const namespace = `merge${policies}`;
  const lines = NAMES.slice(0, policies).map((name) => `${name} d1250 h1000\n`);
  for (let number = 0; number < INSTANCES; number++) {
    await client.set(`tripline:{${namespace}}:report:${number}`, `tripline/1\n${lines.join("")}`);
    await client.sadd(`tripline:{${namespace}}:index`, `report:${number}`);
  }
  const times = await timeStep(new Registry(config), namespace, "summary");
  console.log(`Merging ${INSTANCES} reports of ${policies} policies: ${median(times).toFixed(1)} ms`);
}

/** Times a round's work on the policies, between the summary's arrival and the report's departure. */
async function timeVisits(keys) {
  const registry = new Registry({ policies: { api: { preset: "standard" } } });
  for (let key = 0; key < keys; key++) registry.get("api", `tenant-${key}`);
  const times = await timeStep(registry, "visits", "report");
  console.log(`A round with ${keys} keyed policies: ${median(times).toFixed(1)} ms`);
}

try {
  await timeCalls();
  await timeVisits(10_000);
  for (const policies of [0, 10, 100]) await timeMerges(policies);
} finally {
  client.disconnect();
  for (const cleanup of cleanups) await cleanup();
}
