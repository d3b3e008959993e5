// The clients and the servers as people set them up, with the instances in this process.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { RESP_TYPES } from "redis";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";
import { connect } from "./clients.mjs";
import { accessRule, onEnd, startCluster, startServer, until } from "./support.mjs";

async function join(t, library, kind, url, options) {
  const client = await connect(library, kind, url, options);
  const lines = [];
  const log = (line) => line.startsWith("fleet") && lines.push(line);
  const logger = { info: log, warn: log, error: log };
  const registry = new Registry({ policies: { api: { circuitBreaker: {} } } }, { logger });
  const fleet = shareState(registry, client, { interval: 20 });
  onEnd(t, () => fleet.stop().then(() => (client.destroy ?? client.disconnect).call(client)));
  return { fleet, lines, policy: registry.get("api") };
}

/** Two instances count each other, and an override passes between them. */
async function assertShares(t, ...how) {
  const [first, second] = [await join(t, ...how), await join(t, ...how)];
  await until("they count each other", () => first.fleet.status().instances === 2);
  for (const state of ["FORCED_OPEN", "CLOSED"]) {
    first.policy.transitionTo(state);
    await until(`the other is ${state}`, () => second.policy.state === state);
  }
  return [first, second];
}

test("every kind of client keeps to its keyPrefix", async (t) => {
  const [server, nodes] = await Promise.all([startServer(t), startCluster(t)]);
  const sentinel = await startServer(t, { watches: server });
  for (const [library, kind, { url }] of [
    ["redis", "single", server],
    ["redis", "pool", server],
    ["redis", "sentinel", sentinel],
    ["redis", "cluster", nodes[0]],
    ["ioredis", "single", server],
    ["ioredis", "sentinel", sentinel],
    ["ioredis", "cluster", nodes[0]],
  ]) {
    await t.test(`${library}, ${kind}`, async (t) => {
      const keyPrefix = `${library}-${kind}:`;
      await assertShares(t, library, kind, url, { keyPrefix });
      const keys = await Promise.all([server, ...nodes].map((node) => node.command("KEYS", "*")));
      assert.ok(keys.flat().includes(`${keyPrefix}tripline:{default}:index`), keys.join());
    });
  }
});

test("either protocol will do, however replies are mapped", async (t) => {
  const typeMapping = {
    [RESP_TYPES.SET]: Set,
    [RESP_TYPES.BLOB_STRING]: Buffer,
    [RESP_TYPES.SIMPLE_STRING]: Buffer,
    [RESP_TYPES.NUMBER]: String,
  };
  for (const [what, library, options] of [
    ["RESP2", "redis", { RESP: 2 }],
    ["sets and buffers", "redis", { RESP: 3, commandOptions: { typeMapping } }],
    ["RESP2", "ioredis", { protocol: 2 }],
    ["RESP3's own types", "ioredis", { protocol: 3, replyMapping: "resp3" }],
    ["automatic pipelines", "ioredis", { enableAutoPipelining: true, stringNumbers: true }],
  ]) {
    await t.test(`${library}, ${what}`, async (t) => {
      await assertShares(t, library, "single", (await startServer(t)).url, options);
    });
  }
});

test("a user who may not merge is told once, and is ready", async (t) => {
  const server = await startServer(t);
  await server.command("ACL", "SETUSER", "shop", "on", ">secret", ...accessRule, "-smembers");
  const { fleet, lines } = await join(t, "redis", "single", server.url.replace("//", "//shop:secret@"));
  await fleet.ready;
  const refusals = async () => (await server.command("INFO", "errorstats")).match(/NOPERM:count=(\d+)/)?.[1];
  await until("many rounds have failed", async () => {
    // Another instance's lease, which makes for rounds that go through.
    await server.command("SET", "tripline:{default}:lease:1", 1, "PX", 30, "NX");
    await sleep(80);
    return (await refusals()) > 15;
  });
  assert.equal(fleet.status().connection, "DISCONNECTED");
  assert.equal(lines.length, 1, lines.join("\n"));
});
