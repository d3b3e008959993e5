// The host's side of `shareState`. Real servers and clients are in tests/e2e/fleet.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";

const config = { policies: { api: { circuitBreaker: {} }, plain: {} } };

/** A store that always holds this summary, and keeps what it is sent. */
function storeWith(lines) {
  const commands = [];
  const sendCommand = async (command) => {
    commands.push(command);
    return command[0] === "MGET" ? [`tripline/1 n5 s${commands.length}\n${lines}`] : null;
  };
  return { commands, sendCommand };
}

test("a policy made during an outage starts open, be it keyed or made again after eviction", async () => {
  const registry = new Registry(config, { maxKeys: 1 });
  const fleet = shareState(registry, storeWith("api v3\napi/a%20b v3\n"));
  await fleet.ready;
  assert.deepEqual(fleet.status(), { connection: "CONNECTED", instances: 5, ignoredReports: 0 });
  assert.equal(registry.get("api").state, "OPEN");
  const states = ["a b", "other", "a b"].map((key) => registry.get("api", key).state);
  assert.deepEqual(states, ["OPEN", "CLOSED", "OPEN"]);
  await fleet.stop();
});

test("listeners hear of a transition that peers caused", async () => {
  const registry = new Registry(config);
  const changes = [];
  registry.get("api").on("stateChange", ({ to }) => changes.push(to));
  const fleet = shareState(registry, storeWith("api s1 o2 t60000\n"));
  await fleet.ready;
  assert.deepEqual(changes, ["FORCED_OPEN"]);
  await fleet.stop();
});

test("stopping posts the last override and withdraws the report", async () => {
  const [registry, store] = [new Registry(config), storeWith("")];
  const fleet = shareState(registry, store, { namespace: "shop" });
  fleet.override("api", "DISABLED", { duration: "10m", key: "eu" });
  await fleet.stop();
  const [, , text, , millis] = store.commands.find(([, key]) => key === "tripline:{shop}:override:api/eu");
  assert.match(text, /^tripline\/1 s\d+ o3\n$/);
  assert.ok(millis > 0 && millis <= 600_000);
  assert.equal(store.commands.at(-1)[0], "DEL");
  assert.throws(() => fleet.override("api", "DISABLED", { duration: 1 }), /no longer shares/);
  await shareState(registry, store).stop();
});

test("disposing the registry ends the rounds", async () => {
  const [registry, store] = [new Registry(config), storeWith("")];
  await shareState(registry, store).ready;
  registry.dispose();
  while (store.commands.at(-1)[0] !== "DEL") await sleep(5);
  assert.throws(() => registry.get("api"), /disposed/);
});

for (const [what, sendCommand, cause] of [
  ["throws", () => assert.fail("closed"), /closed/],
  ["never answers", () => new Promise(() => {}), /no reply in time/],
]) {
  test(`a client that ${what} is mentioned once, even to a broken logger`, async () => {
    const lines = [];
    const log = (line) => assert.fail(lines.push(line));
    const registry = new Registry(config, { logger: { info: log, warn: log, error: log } });
    const fleet = shareState(registry, { sendCommand });
    await fleet.ready;
    assert.equal(await registry.get("api").execute(() => 7), 7);
    await fleet.stop();
    assert.equal(fleet.status().connection, "DISCONNECTED");
    assert.equal(lines.length, 1);
    assert.match(lines[0], cause);
  });
}

test("wrong arguments are named", async () => {
  const [registry, store] = [new Registry(config), storeWith("")];
  assert.throws(() => shareState({}, store), /needs a Registry/);
  assert.throws(() => shareState(registry, "redis://"), /node-redis or ioredis client/);
  assert.throws(() => shareState(registry, store, { intervall: 1 }), /intervall.*interval/);
  const fleet = shareState(registry, store);
  assert.throws(() => shareState(registry, store), /already shares/);
  assert.throws(() => fleet.override("api", "FORCED_OPEN"), /duration/);
  assert.throws(() => fleet.override("api", "FORCED_OPEN", { duration: "721h" }), /duration.*limit/);
  assert.throws(() => fleet.override("api", "OPEN", { duration: 1 }), /FORCED_OPEN/);
  assert.throws(() => fleet.override("plain", "FORCED_OPEN", { duration: 1 }), /no circuit breaker/);
  assert.equal(registry.get("api").state, "CLOSED");
  await fleet.stop();
});

test("a transition just before the registry is disposed is posted", async () => {
  const [registry, store] = [new Registry(config), storeWith("")];
  const fleet = shareState(registry, store);
  await fleet.ready;
  registry.get("api").transitionTo("FORCED_OPEN");
  registry.dispose();
  await fleet.stop();
  assert.ok(store.commands.some(([, key]) => key === "tripline:{default}:override:api"));
});

test("ioredis is given names in lower case, the only ones whose keys version 5 can find", async () => {
  const store = storeWith("");
  const call = (name, words) => store.sendCommand([name, ...words]);
  await shareState(new Registry(config), { call, sendCommand: assert.fail }).stop();
  assert.deepEqual(
    new Set(store.commands.map(([name]) => name)),
    new Set(["mget", "pttl", "set", "sadd", "del"]),
  );
});

test("rounds that overrun their interval let timers run", async () => {
  let [now, rounds] = [0, 0];
  const clock = { now: () => (now += 1_000), setTimer: assert.fail };
  const sendCommand = async () => (++rounds < 1_000 ? assert.fail("closed") : new Promise(() => {}));
  const logger = { info() {}, warn() {}, error() {} };
  const fleet = shareState(new Registry(config, { clock, logger }), { sendCommand });
  await sleep(0);
  assert.ok(rounds < 1_000);
  await fleet.stop();
});

test("a store that never answers does not keep the process alive", async () => {
  const script = `
    import { Registry } from "tripline";
    import { shareState } from "tripline/redis";
    const fleet = shareState(new Registry({ policies: {} }), { sendCommand: () => new Promise(() => {}) });
    await fleet.ready;
    console.log(fleet.status().connection);`;
  const args = ["--input-type=module", "--eval", script];
  const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 60_000 });
  assert.equal(stdout, "DISCONNECTED\n");
});
