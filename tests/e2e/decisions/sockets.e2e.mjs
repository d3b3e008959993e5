// The `standard` preset in an outage, under random errors and in a spike: once in the arena, and once in each host
// against a server on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { Agent, createServer } from "node:http";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "tripline";
import { seededRandom } from "../../arena/clock.mjs";
import { prepare } from "../../arena/world.mjs";
import { listen, send, startProxy, writeConfig } from "../../hosts/envoy/harness.mjs";
import { SCENARIOS } from "./scenarios.mjs";

const SETTINGS = { preset: "standard", timeLimiter: { totalDuration: SCENARIOS[0].deadline } };
/** How far a host may be from the arena: in percentage points of calls lost, and in attempts a call. */
const TOLERANCE = { lost: 10, load: 0.25 };

const output = (command, args) => execFileSync(command, args, { encoding: "utf8", maxBuffer: 1 << 26 });

const arenaArgs = "--scenarios tests/e2e/decisions/scenarios.mjs --contenders standard --json";
const { rows } = JSON.parse(output(process.execPath, ["tests/arena/run.mjs", ...arenaArgs.split(" ")]));

function simulated(kind, contender) {
  const { id, lost, load } = rows.find((row) => row.kind === kind && row.contender === contender);
  return { id, lost, load };
}

const build = "build --workspace --exclude xtask --all-features --example gateway --message-format json";
const gateway = output("cargo", build.split(" "))
  .trim()
  .split("\n")
  .map(JSON.parse)
  .findLast((message) => message.executable).executable;

const agent = new Agent({ keepAlive: true });
const isOk = async (url) => (await send(url, { agent })).status === 200;

/** Each starts a host in front of the upstream at `address`, and gives a function that says if a call is served. */
const HOSTS = {
  async javascript(_t, address) {
    const policy = new Policy("upstream", SETTINGS);
    return async () => (await policy.fetch(`http://${address}/`)).ok;
  },
  async rust(t, address) {
    const child = spawn(gateway, ["127.0.0.1:0", `http://${address}`, writeConfig({ upstream: SETTINGS })]);
    t.after(() => child.kill());
    const [line] = await once(createInterface(child.stdout), "line");
    return () => isOk(`http://${line.split(" ").at(-1)}/flights`);
  },
  async envoy(t, address) {
    const proxy = await startProxy({ upstream: SETTINGS }, { backends: { upstream: address }, workers: 1 });
    t.after(() => proxy.finish());
    return () => isOk(`${proxy.url}/upstream/`);
  },
};

/** The arena's upstream. Work is booked by the clock, so that a late timer costs no capacity. */
function upstream(world, elapsed, onAttemptInFault) {
  const random = seededRandom(1);
  const freeAt = Array(world.scenario.normal.workers).fill(0);
  return createServer(async (_, response) => {
    const now = elapsed();
    const conditions = world.timeline.find((phase) => now < phase.to);
    if (conditions.fault) onAttemptInFault();
    if (random() < conditions.errors) {
      await sleep(20);
      return response.writeHead(503).end();
    }
    freeAt.push(Math.max(freeAt.shift(), now) + conditions.latency);
    await sleep(freeAt.at(-1) - now);
    response.end();
  });
}

/** Starts the host and its upstream, and gives a function that plays the scenario and scores it. */
async function playerOf(t, host, scenario) {
  // The id is the seed, so the calls arrive at the same times as in the arena.
  const world = prepare(scenario, simulated(scenario.kind, "standard").id);
  let began = Infinity;
  let attempts = 0;
  const elapsed = () => Math.max(0, performance.now() - began);
  const server = upstream(world, elapsed, () => attempts++);
  t.after(() => server.close().closeAllConnections());
  const isServed = await HOSTS[host](t, await listen(server));

  await isServed();
  return async () => {
    const results = [];
    began = performance.now();
    for (const { at } of world.calls) {
      if (at > elapsed()) await sleep(at - elapsed());
      const result = isServed().catch(() => false);
      if (at >= world.scoredFrom) results.push(result);
    }
    const served = (await Promise.all(results)).filter(Boolean).length;
    return {
      lost: Math.max(0, 100 * (1 - served / world.achievable)),
      load: attempts / world.calls.filter((arrival) => arrival.inFault).length,
    };
  };
}

function gaps(kind, actual) {
  const expected = simulated(kind, "standard");
  return Object.keys(TOLERANCE).filter(
    (score) => !(Math.abs(actual[score] - expected[score]) <= TOLERANCE[score]),
  );
}

test("over real sockets, the standard preset agrees with the arena in every host", async (t) => {
  for (const { kind } of SCENARIOS) {
    assert.notDeepEqual(gaps(kind, simulated(kind, "none")), [], `no protection must not pass for ${kind}`);
    t.diagnostic(`${kind} in the arena: ${JSON.stringify(simulated(kind, "standard"))}`);
  }
  let pending = SCENARIOS.flatMap((scenario) => Object.keys(HOSTS).map((host) => ({ scenario, host })));
  // A machine that stalls for seconds plays another scenario, so a run that disagrees is repeated.
  for (let run = 0; run < 4 && pending.length > 0; run++) {
    // Starting a host takes this process's time, so all start before any is measured.
    const players = [];
    for (const { host, scenario } of pending) players.push(await playerOf(t, host, scenario));
    const scores = await Promise.all(players.map((play) => play()));
    pending = pending.filter(({ host, scenario }, index) => {
      t.diagnostic(`${scenario.kind} in ${host}: ${JSON.stringify(scores[index])}`);
      return gaps(scenario.kind, scores[index]).length > 0;
    });
  }
  assert.deepEqual(
    pending.map(({ host, scenario }) => `${scenario.kind} in ${host}`),
    [],
  );
});
