// One scenario twice: in `tripline simulate`, and with the npm package against a server on loopback.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "tripline";

// Times are long and the rate is low, so that a busy machine's delays hardly count.
const policy = {
  retry: { maxAttempts: 3, waitDuration: 200, budget: true },
  timeLimiter: { timeoutDuration: "5s" },
};
const scenario = {
  duration: 20_000,
  rate: 50,
  workers: 30,
  queue: 20,
  latency: 400,
  spread: 0,
  errorLatency: 5,
  changes: [
    { at: 4000, workers: 10 },
    { at: 16_000, workers: 30 },
  ],
};

/** The simulator's figures, as the mean over several seeds: its calls arrive at random. */
function simulated() {
  const folder = mkdtempSync(join(tmpdir(), "tripline-"));
  try {
    const [config, file] = [join(folder, "policies.json"), join(folder, "scenario.json")];
    writeFileSync(config, JSON.stringify({ policies: { upstream: policy } }));
    writeFileSync(file, JSON.stringify(scenario));
    const runs = Array.from({ length: 20 }, (_, seed) => {
      const args = ["simulate", config, "--scenario", file, "--json", "--seed", String(seed)];
      return JSON.parse(execFileSync(process.env.TRIPLINE_CLI, args)).runs[1].overall;
    });
    const mean = (figure) => runs.reduce((sum, run) => sum + figure(run), 0) / runs.length;
    return {
      successRate: mean((run) => run.successRate),
      load: mean((run) => run.load),
      p95: mean((run) => run.latencyMs.p95),
    };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Workers and a queue. Work is booked by the clock, so that a late timer costs no capacity. */
function upstream(elapsed) {
  const workersAt = (time) => (scenario.changes.findLast(({ at }) => at <= time) ?? scenario).workers;
  let starts = [];
  return createServer(async (_, response) => {
    const now = elapsed();
    starts = starts.filter((start) => start + scenario.latency > now);
    if (starts.filter((start) => start > now).length >= scenario.queue) {
      await sleep(scenario.errorLatency);
      return response.writeHead(503).end();
    }
    let start = Math.max(now, ...starts);
    while (starts.filter((other) => other + scenario.latency > start).length >= workersAt(start)) start += 1;
    starts.push(start);
    await sleep(start + scenario.latency - now);
    response.end();
  });
}

async function measured() {
  let began = performance.now();
  const elapsed = () => performance.now() - began;
  const server = upstream(elapsed).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}/`;
  await fetch(url);

  let attempts = 0;
  server.on("request", () => attempts++);
  const client = new Policy("upstream", policy);
  const latencies = [];
  const call = async () => {
    const sent = elapsed();
    const response = await client.fetch(url).catch(() => undefined);
    if (response?.ok) latencies.push(elapsed() - sent);
  };
  const calls = [];
  began = performance.now();
  for (let due = 0; due < scenario.duration; due += 1000 / scenario.rate) {
    if (due > elapsed()) await sleep(due - elapsed());
    calls.push(call());
  }
  await Promise.all(calls);
  server.close().closeAllConnections();
  latencies.sort((a, b) => a - b);
  return {
    successRate: latencies.length / calls.length,
    load: attempts / calls.length,
    p95: latencies[Math.floor(latencies.length * 0.95)],
  };
}

test("a simulated loss of capacity agrees within 10% with the same over real sockets", async (t) => {
  const expected = simulated();
  assert.ok(expected.successRate < 0.8 && expected.load > 1.1, "the scenario must bite");
  let gaps;
  // A machine that stalls for seconds plays another scenario, so a run that disagrees is repeated.
  for (let run = 0; run < 3 && gaps?.length !== 0; run++) {
    const actual = await measured();
    t.diagnostic(JSON.stringify({ simulated: expected, sockets: actual }));
    gaps = Object.keys(expected).filter((name) => !(Math.abs(actual[name] / expected[name] - 1) <= 0.1));
  }
  assert.deepEqual(gaps, []);
});
