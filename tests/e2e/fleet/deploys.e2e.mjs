// A fleet's limits through deploys, on a real server. Short periods need exact times, and are in tests/core/fleet.

import assert from "node:assert/strict";
import { test } from "node:test";
import { createClient } from "redis";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";
import { onEnd, refresh, startFleet, startInstance, startServer, until, untilJoined } from "./support.mjs";

const LIMIT = 600;
const HOURLY = { limitForPeriod: LIMIT, limitRefreshPeriod: "1h", timeoutDuration: 0, scope: "fleet" };

test("an hourly limit is spent once, by Node and Rust instances that are stopped, killed and replaced", async (t) => {
  const server = await startServer(t);
  const settings = { rateLimiter: HOURLY };
  const running = await startFleet(t, ["rust", "redis", "ioredis"], server, settings);
  const all = [...running];
  const admitted = () => all.reduce((sum, { starts }) => sum + starts.length, 0);
  const untilRefused = (instance, calls) =>
    until("calls are refused", async () => (await instance.ask("status")).errors >= calls);

  for (const instance of running) await instance.ask("load 200 ok");
  for (const instance of running) await untilRefused(instance, 400);
  for (const [host, end] of [
    ["redis", "stop"],
    ["rust", "kill"],
    ["rust", "stop"],
  ]) {
    const fresh = await startInstance(t, host, server, settings);
    all.push(fresh);
    running.push(fresh);
    await fresh.ask("load 200 ok");
    await refresh(running);
    await running.shift()[end]();
    await untilJoined(running);
  }
  await untilRefused(running.at(-1), running.at(-1).errors + 400);
  await refresh(running);
  t.diagnostic(`${admitted()} calls were admitted, of ${LIMIT}`);
  assert.ok(admitted() >= LIMIT * 0.95 && admitted() <= LIMIT * 1.05, `${admitted()}`);
});

test("a new process gets the cost that its predecessor left, for each key, as soon as it is ready", async (t) => {
  const server = await startServer(t);
  const client = await createClient({ url: server.url }).connect();
  onEnd(t, () => client.destroy());

  /** Runs a process from its start to its stop, and gives how many of its calls were admitted. */
  async function run(calls) {
    const registry = new Registry({
      policies: { llm: { costLimiter: { ...HOURLY, timeoutDuration: "5s" } } },
    });
    const fleet = shareState(registry, client);
    await fleet.ready;
    let admitted = 0;
    for (let count = 0; count < calls; count++) {
      const work = ({ settle }) => settle(100) ?? admitted++;
      await registry
        .get("llm", "tenant")
        .execute(work, { cost: 150 })
        .catch(() => {});
    }
    await fleet.stop();
    return admitted;
  }
  assert.deepEqual([await run(2), await run(10), await run(10)], [2, 3, 0]);
});
