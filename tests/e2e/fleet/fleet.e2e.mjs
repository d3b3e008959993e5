// Node and Rust processes in one fleet. Times are reported here, and bounded in tests/core/fleet.
// To a fleet, a machine that freezes looks like a store that fails, so what must happen is waited for.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
  accessRule,
  refresh,
  startCluster,
  startFleet,
  startInstance,
  startServer,
  until,
  untilAll,
  untilJoined,
  untilState,
} from "./support.mjs";

const FIVE = ["rust", "redis", "ioredis", "rust", "redis"];
const THREE = FIVE.slice(0, 3);
const BREAKER = { circuitBreaker: { slidingWindowSize: 5, waitDurationInOpenState: "5m" } };
const LIMIT = 200;

const states = async (instances) => (await refresh(instances)).map(({ state }) => state);

test("one sick instance opens only itself, and three of five open the idle but not the healthy", async (t) => {
  const server = await startServer(t);
  const instances = await startFleet(t, FIVE, server, BREAKER);
  const [first, second, third, idle, healthy] = instances;
  await healthy.ask("load 20 ok");

  await first.ask("load 200 fail");
  await untilState([first], "OPEN");
  await sleep(1_500);
  assert.deepEqual(await states(instances), ["OPEN", "CLOSED", "CLOSED", "CLOSED", "CLOSED"]);

  await Promise.all([second.ask("load 200 fail"), third.ask("load 200 fail")]);
  await untilState([second, third], "OPEN");
  t.diagnostic(`the idle instance opened after ${await untilState([idle], "OPEN")} ms`);

  await sleep(1_000);
  await healthy.ask("status");
  assert.deepEqual([healthy.state, healthy.errors], ["CLOSED", 0]);
  assert.ok(healthy.starts.length > 0);
});

test("an instance that starts during an outage opens with no call", async (t) => {
  const server = await startServer(t);
  const sick = await startFleet(t, THREE, server, BREAKER);
  for (const instance of sick) await instance.ask("load 200 fail");
  await untilState(sick, "OPEN");
  for (const host of THREE) await untilState([await startInstance(t, host, server, BREAKER)], "OPEN");
});

test("recovery spreads", async (t) => {
  const server = await startServer(t);
  const circuitBreaker = {
    slidingWindowSize: 5,
    waitDurationInOpenState: "1s",
    permittedNumberOfCallsInHalfOpenState: 1,
  };
  const instances = await startFleet(t, THREE, server, { circuitBreaker });
  for (const busy of instances.slice(0, 2)) await busy.ask("load 200 fail");
  await untilState(instances, "OPEN");
  for (const busy of instances.slice(0, 2)) await busy.ask("load 200 ok");
  await untilState(instances, "CLOSED");
  assert.deepEqual(instances[2].starts, []);
});

test("an override reaches every instance, outlives them all, and expires", async (t) => {
  const server = await startServer(t);
  const old = await startFleet(t, THREE, server, BREAKER);
  await old[0].ask("force 600");
  t.diagnostic(`forced open everywhere after ${await untilState(old, "FORCED_OPEN")} ms`);
  await Promise.all(old.map((instance) => instance.kill()));
  await sleep(2_000);

  const instances = [];
  for (const host of THREE) instances.push(await startInstance(t, host, server, BREAKER));
  await untilState(instances, "FORCED_OPEN");
  await instances[1].ask("reset");
  await untilState(instances, "CLOSED");

  const forcedAt = performance.now();
  await instances[2].ask("force 2");
  await untilState(instances, "CLOSED");
  assert.ok(performance.now() - forcedAt >= 2_000);
});

test("a limit holds under uneven load, and while instances join and are killed", async (t) => {
  const server = await startServer(t);
  const settings = { rateLimiter: { limitForPeriod: LIMIT, timeoutDuration: 0, scope: "fleet" } };
  const instances = await startFleet(t, FIVE.slice(0, 4), server, settings);
  await Promise.all([600, 200, 100, 0].map((rate, index) => instances[index].ask(`load ${rate} ok`)));

  const callsIn = (from, to) =>
    instances.map(({ starts }) => starts.filter((at) => at >= from && at < to).length);
  const sum = (numbers) => numbers.reduce((total, number) => total + number);
  /** Waits for five seconds that are within 10% of the limit, and whose calls are divided as `isFair` wants. */
  async function untilHeld(what, live, isFair) {
    const from = Date.now();
    await sleep(5_000);
    let [to, rates] = [];
    await until(`the limit holds after ${what}`, async () => {
      to = Date.now();
      await refresh(live);
      rates = callsIn(to - 5_000, to).map((calls) => calls / 5);
      return Math.abs(sum(rates) - LIMIT) <= LIMIT / 10 && isFair(rates);
    });
    t.diagnostic(
      `${what}: ${sum(rates).toFixed(1)} calls a second of ${LIMIT} (${rates}) by ${to - from} ms`,
    );
    // On the way there, a freeze can cost any number of calls, but gains only those of one more period.
    assert.ok(sum(callsIn(from, to)) <= LIMIT * 1.1 * ((to - from) / 1_000 + 1), what);
  }

  await untilHeld(
    "uneven load",
    instances,
    ([heavy, middle, light]) => heavy > middle && middle > light && light > 0,
  );

  instances.push(await startInstance(t, "rust", server, settings));
  await instances[4].ask("load 300 ok");
  await untilHeld("one joins", instances, (rates) => rates[4] > rates[2]);

  await instances[1].kill();
  await untilHeld("one is killed", instances.toSpliced(1, 1), (rates) => rates[1] === 0);
});

test("a server that hangs, dies and comes back empty fails no call", async (t) => {
  const server = await startServer(t);
  const rateLimiter = { limitForPeriod: 1_000_000, timeoutDuration: 0, scope: "fleet" };
  const instances = await startFleet(t, THREE, server, { ...BREAKER, rateLimiter });
  for (const instance of instances) await instance.ask("load 300 ok");

  const measure = async (what) => {
    await untilAll(instances, "calls go on", ({ micros }) => micros.length > 300);
    for (const instance of instances) {
      const micros = instance.micros.splice(0).sort((a, b) => a - b);
      const [median, high] = [0.5, 0.99].map((rank) => micros[Math.floor(micros.length * rank)]);
      t.diagnostic(`${what}, ${instance.host}: ${micros.length} calls, median ${median} µs, p99 ${high} µs`);
    }
  };
  await measure("server up");

  // A call that waited for a paused server would never end.
  await server.command("CLIENT", "PAUSE", 3_600_000, "ALL");
  await untilAll(instances, "all notice", ({ fleet }) => fleet.connection === "DISCONNECTED");
  for (const instance of instances) instance.micros.length = 0;
  await measure("server paused");

  await server.kill();
  await measure("server dead");
  await server.start();
  t.diagnostic(`all had rejoined after ${await untilJoined(instances)} ms`);
  await measure("server restarted");

  assert.deepEqual(
    instances.map(({ errors }) => errors),
    [0, 0, 0],
  );
  for (const { notices } of instances.slice(1)) assert.match(notices.join("\n"), /cannot use the store/);
  await instances[2].ask("force 600");
  await untilState(instances, "FORCED_OPEN");
});

test("the manual's access rule is enough, and a store that takes no writes is rejoined once it does", async (t) => {
  const [server, primary] = await Promise.all([startServer(t), startServer(t)]);
  await server.command("ACL", "SETUSER", "shop", "on", ">secret", "+info", ...accessRule);
  const asUser = { ...server, url: server.url.replace("//", "//shop:secret@") };
  const instances = await startFleet(t, THREE, asUser, BREAKER);
  for (const [command, broken, mended] of [
    ["REPLICAOF", ["127.0.0.1", primary.port], ["NO", "ONE"]],
    ["CONFIG", ["SET", "maxmemory", 1], ["SET", "maxmemory", 0]],
  ]) {
    await instances[0].ask("force 600");
    await untilState(instances, "FORCED_OPEN");
    await server.command(command, ...broken);
    await untilAll(instances, "all notice", ({ fleet }) => fleet.connection === "DISCONNECTED");
    await instances[1].ask("reset");
    await server.command(command, ...mended);
    await untilState(instances, "CLOSED");
    await untilJoined(instances);
  }
  await instances.pop().stop();
  await untilJoined(instances);
  const refused = (await server.command("ACL", "LOG", 100)).map(
    (entry) => entry[entry.indexOf("object") + 1],
  );
  assert.deepEqual(
    refused.filter((command) => !command.startsWith("client|")),
    [],
  );
});

test("corrupt and newer reports are counted, and a fleet that stops leaves only keys that expire", async (t) => {
  const server = await startServer(t);
  const instances = await startFleet(t, THREE, server, BREAKER);
  const texts = [Buffer.from([0xff, 0, 0xfe]), ...Array(4).fill("tripline/2\nupstream v1\n")];
  for (const [index, text] of texts.entries()) {
    await server.command("SET", `tripline:{default}:report:bad${index}`, text, "EX", 600);
    await server.command("SADD", "tripline:{default}:index", `report:bad${index}`);
  }
  await untilAll(instances, "all count them", ({ fleet }) => fleet.ignoredReports >= 20);
  await untilJoined(instances);
  assert.deepEqual(await states(instances), ["CLOSED", "CLOSED", "CLOSED"]);

  for (const instance of instances) assert.deepEqual(await instance.stop(), [0, null]);
  const keys = await server.command("KEYS", "*");
  assert.ok(keys.includes("tripline:{default}:index"));
  for (const key of keys) assert.notEqual(await server.command("PTTL", key), -1, `${key} expires`);
});

test("it works on a cluster, whichever node has the fleet's slot", async (t) => {
  const nodes = await startCluster(t);
  // These namespaces hash to the first node, which the clients are given, and to the last.
  for (const [namespace, owner] of [
    ["b", 0],
    ["a", 2],
  ]) {
    const instances = await startFleet(t, THREE, nodes[0], BREAKER, namespace);
    assert.ok((await nodes[owner].command("DBSIZE")) > 0);
    for (const sick of instances.slice(1)) await sick.ask("load 200 fail");
    await untilState(instances, "OPEN");
    await instances[0].ask("force 600");
    await untilState(instances, "FORCED_OPEN");
    await Promise.all(instances.map((instance) => instance.kill()));
  }
});

test("both Node clients reach the primary through a sentinel", async (t) => {
  const sentinel = await startServer(t, { watches: await startServer(t) });
  const instances = await startFleet(t, ["redis", "ioredis"], sentinel, BREAKER);
  await instances[0].ask("force 600");
  await untilState(instances, "FORCED_OPEN");
});
