// ioredis and node-redis inside `execute`, against a real Valkey.

import assert from "node:assert/strict";
import { once } from "node:events";
import { describe, test } from "node:test";
import Redis from "ioredis";
import { createClient } from "redis";
import { startValkey } from "./servers.mjs";
import {
  judge,
  manualPolicy,
  RETRIED,
  RETRIED_BLAMELESS,
  RETRY,
  recipe,
  refusedUrl,
  rejectionOf,
  SUCCESS,
  until,
} from "./support.mjs";

/** Each gives a function that sends a command. */
const CLIENTS = {
  async ioredis(t, port, options) {
    const client = new Redis({ host: "127.0.0.1", port, ...options }).on("error", () => {});
    t.after(() => client.disconnect());
    await once(client, "ready");
    return (...command) => client.call(...command);
  },
  async "node-redis"(t, port) {
    const client = await createClient({ socket: { host: "127.0.0.1", port } })
      .on("error", () => {})
      .connect();
    t.after(() => client.destroy());
    return (...command) => client.sendCommand(command);
  },
};

for (const [name, connect] of Object.entries(CLIENTS)) {
  describe(name, () => {
    test("an error about the command is as a 404", async (t) => {
      const send = await connect(t, await startValkey(t));
      await send("SET", "name", "text");
      await send("XGROUP", "CREATE", "events", "readers", "$", "MKSTREAM");
      for (const command of [
        "LPUSH name item",
        "INCR name",
        "EVALSHA 0 0",
        "AUTH nobody wrong",
        "XGROUP CREATE events readers $",
      ]) {
        assert.deepEqual(await judge(() => send(...command.split(" "))), SUCCESS, command);
      }
    });

    test("a server that cannot serve is failing", async (t) => {
      for (const setting of [
        ["maxmemory", "1"],
        ["min-replicas-to-write", "1"],
      ]) {
        const send = await connect(t, await startValkey(t));
        await send("CONFIG", "SET", ...setting);
        assert.deepEqual(await judge(() => send("SET", "name", "text")), RETRIED, setting[0]);
      }
    });
  });
}

test("ioredis's own short timeout is not held against the server", async (t) => {
  const send = await CLIENTS.ioredis(t, await startValkey(t), { commandTimeout: 500 });
  assert.deepEqual(await judge(() => send("BLPOP", "empty", "0")), RETRIED_BLAMELESS);
});

test("the recipe fails at once while the server is down, and serves once it is up", async (t) => {
  const { cache } = await recipe("Redis");
  const { policy } = manualPolicy(RETRY);
  const down = cache(policy, { host: "127.0.0.1", port: new URL(await refusedUrl()).port });
  const up = cache(policy, { host: "127.0.0.1", port: await startValkey(t) });
  t.after(() => [down, up].map(({ redis }) => redis.disconnect()));
  const { attempts, mayHaveExecuted } = await rejectionOf(down.increment("visits"));
  assert.deepEqual([attempts, mayHaveExecuted], [3, false]);
  await until(() => up.redis.status === "ready");
  assert.deepEqual([await up.increment("visits"), await up.get("visits")], [1, "1"]);
});

test("a command that node-redis refuses while it is offline never left", async (t) => {
  const socket = { host: "127.0.0.1", port: new URL(await refusedUrl()).port };
  const client = createClient({ socket, disableOfflineQueue: true }).on("error", () => {});
  client.connect().catch(() => {});
  t.after(() => client.destroy());
  assert.deepEqual(await judge(() => client.incr("visits"), { idempotent: false }), RETRIED);
});
