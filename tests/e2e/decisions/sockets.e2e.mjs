// The `standard` preset in an outage, under random errors and in a spike: once in the arena, and once in each host
// against a server on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "tripline";
import { seededRandom } from "../../arena/clock.mjs";
import { prepare } from "../../arena/world.mjs";
import { listen, startProxy, writeConfig } from "../../hosts/envoy/harness.mjs";
import { SCENARIOS } from "./scenarios.mjs";

const SETTINGS = { preset: "standard", timeLimiter: { totalDuration: SCENARIOS[0].deadline } };
const ROUNDS = 8;
/** How far a host may be from the arena's mean: in percentage points of calls lost, and in attempts a call. */
const TOLERANCE = { lost: 10, load: 0.2 };

const output = (command, args) => execFileSync(command, args, { encoding: "utf8", maxBuffer: 1 << 26 });

const arenaArgs = `--scenarios tests/e2e/decisions/scenarios.mjs --rounds ${ROUNDS} --contenders standard --json`;
const { rows } = JSON.parse(output(process.execPath, ["tests/arena/run.mjs", ...arenaArgs.split(" ")]));

function simulated(kind, contender) {
  const own = rows.filter((row) => row.kind === kind && row.contender === contender);
  const mean = (score) => own.reduce((sum, row) => sum + row[score], 0) / own.length;
  return { lost: mean("lost"), load: mean("load") };
}

const build = "build --workspace --exclude xtask --all-features --example gateway --message-format json";
const gateway = output("cargo", build.split(" "))
  .trim()
  .split("\n")
  .map(JSON.parse)
  .findLast((message) => message.executable).executable;

/** Each starts a host in front of the upstream at `address`, and gives a function that makes one call. */
const HOSTS = {
  async javascript(_t, address) {
    const policy = new Policy("upstream", SETTINGS);
    return () => policy.fetch(`http://${address}/`);
  },
  async rust(t, address) {
    const child = spawn(gateway, ["127.0.0.1:0", `http://${address}`, writeConfig({ upstream: SETTINGS })]);
    t.after(() => child.kill());
    const [line] = await once(createInterface(child.stdout), "line");
    return () => fetch(`http://${line.split(" ").at(-1)}/flights`);
  },
  async envoy(t, address) {
    const proxy = await startProxy({ upstream: SETTINGS }, { backends: { upstream: address }, workers: 1 });
    t.after(() => proxy.finish());
    return () => fetch(`${proxy.url}/upstream/`);
  },
};

// The hosts read one config file as they start, so they start one at a time.
let lastStart = Promise.resolve();
function start(host, t, address) {
  lastStart = lastStart.then(() => HOSTS[host](t, address));
  return lastStart;
}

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

async function measured(t, host, scenario) {
  const world = prepare(scenario, 1);
  let began = Infinity;
  let attempts = 0;
  const elapsed = () => Math.max(0, performance.now() - began);
  const server = upstream(world, elapsed, () => attempts++);
  t.after(() => server.close().closeAllConnections());
  const call = await start(host, t, await listen(server));

  async function isServed() {
    const response = await call();
    await response.arrayBuffer();
    return response.ok;
  }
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
}

describe("over real sockets, the standard preset agrees with the arena", { concurrency: true }, () => {
  for (const scenario of SCENARIOS) {
    for (const host of Object.keys(HOSTS)) {
      test(`${scenario.kind}, in ${host}`, async (t) => {
        const expected = simulated(scenario.kind, "standard");
        const gapsOf = (actual) =>
          Object.keys(TOLERANCE).filter(
            (score) => !(Math.abs(actual[score] - expected[score]) <= TOLERANCE[score]),
          );
        assert.notDeepEqual(gapsOf(simulated(scenario.kind, "none")), [], "no protection must not pass");
        let gaps;
        // A machine that stalls for seconds plays another scenario, so a run that disagrees is repeated.
        for (let run = 0; run < 3 && gaps?.length !== 0; run++) {
          const actual = await measured(t, host, scenario);
          t.diagnostic(JSON.stringify({ arena: expected, sockets: actual }));
          gaps = gapsOf(actual);
        }
        assert.deepEqual(gaps, []);
      });
    }
  }
});
