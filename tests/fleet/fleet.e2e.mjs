// Node and Rust processes in one fleet. Times are reported here, and bounded in tests/fleet_core.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import {
  refresh,
  scenario,
  startCluster,
  startFleet,
  startInstance,
  startServer,
  untilAll,
  untilJoined,
  untilState,
} from "./support.mjs";

const FIVE = ["rust", "redis", "ioredis", "rust", "redis"];
const THREE = FIVE.slice(0, 3);
const BREAKER = { circuitBreaker: { slidingWindowSize: 5, waitDurationInOpenState: "5m" } };
const LIMIT = 200;

const states = async (instances) => (await refresh(instances)).map(({ state }) => state);

scenario(
  "one sick instance opens only itself, and three of five open the idle but not the healthy",
  async (t) => {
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

    for (const host of THREE) {
      instances.push(await startInstance(t, host, server, BREAKER));
      assert.equal(instances.at(-1).state, "OPEN", `a new ${host} instance starts open`);
    }
    await sleep(1_000);
    await healthy.ask("status");
    assert.deepEqual([healthy.state, healthy.errors], ["CLOSED", 0]);
    assert.ok(healthy.starts.length > 0);
  },
);

scenario("recovery spreads", async (t) => {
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

scenario("an override reaches every instance, outlives them all, and expires", async (t) => {
  const server = await startServer(t);
  const old = await startFleet(t, THREE, server, BREAKER);
  await old[0].ask("force 600");
  t.diagnostic(`forced open everywhere after ${await untilState(old, "FORCED_OPEN")} ms`);
  await Promise.all(old.map((instance) => instance.kill()));
  await sleep(2_000);

  const instances = [];
  for (const host of THREE) {
    instances.push(await startInstance(t, host, server, BREAKER));
    assert.equal(instances.at(-1).state, "FORCED_OPEN");
  }
  await instances[1].ask("reset");
  await untilState(instances, "CLOSED");

  const forcedAt = performance.now();
  assert.equal((await instances[2].ask("force 2")).state, "FORCED_OPEN");
  await untilState(instances, "CLOSED");
  assert.ok(performance.now() - forcedAt >= 2_000);
});

scenario("a limit holds under uneven load, and while instances join and are killed", async (t) => {
  const server = await startServer(t);
  const settings = { rateLimiter: { limitForPeriod: LIMIT, timeoutDuration: 0, scope: "fleet" } };
  const instances = await startFleet(t, FIVE.slice(0, 4), server, settings);
  await Promise.all([600, 200, 100, 0].map((rate, index) => instances[index].ask(`load ${rate} ok`)));
  await sleep(3_000);

  const rateOver = async (what, live, seconds, event) => {
    const from = Date.now();
    await Promise.all([event?.(), sleep(seconds * 1_000)]);
    await refresh(live);
    const isCounted = (at) => at >= from && at < from + seconds * 1_000;
    const rates = instances.map(({ starts }) => starts.filter(isCounted).length / seconds);
    const total = rates.reduce((sum, rate) => sum + rate);
    t.diagnostic(
      `${what}: ${total.toFixed(1)} calls a second of ${LIMIT} (${rates.map(Math.round).join(", ")})`,
    );
    assert.ok(Math.abs(total - LIMIT) <= LIMIT / 10, `${what}: ${rates}`);
    return rates;
  };

  const [heavy, middle, light] = await rateOver("uneven load", instances, 6);
  assert.ok(heavy > middle && middle > light && light > 0);

  const joined = await rateOver("one joins", instances, 8, async () => {
    instances.push(await startInstance(t, "rust", server, settings));
    await instances[4].ask("load 300 ok");
  });
  assert.ok(joined[4] > 0);

  await rateOver("one is killed", instances.toSpliced(1, 1), 8, instances[1].kill);
});

scenario("a server that hangs, dies and comes back empty fails no call", async (t) => {
  const server = await startServer(t);
  const rateLimiter = { limitForPeriod: 1_000_000, timeoutDuration: 0, scope: "fleet" };
  const instances = await startFleet(t, THREE, server, { ...BREAKER, rateLimiter });
  for (const instance of instances) await instance.ask("load 300 ok");

  const measure = async (what) => {
    for (const instance of await refresh(instances)) {
      const micros = instance.micros.splice(0).sort((a, b) => a - b);
      assert.ok(micros.length > 0);
      const [median, high] = [0.5, 0.99].map((rank) => micros[Math.floor(micros.length * rank)]);
      t.diagnostic(`${what}, ${instance.host}: ${micros.length} calls, median ${median} µs, p99 ${high} µs`);
    }
  };
  await sleep(2_000);
  await measure("server up");
  await untilJoined(instances);
  const earlier = instances.map(({ notices }) => notices?.length);

  // A call that waited for a stopped server would never end.
  server.signal("SIGSTOP");
  await untilAll(instances, "all notice", ({ fleet }) => fleet.connection === "DISCONNECTED");
  for (const instance of instances) instance.micros.length = 0;
  await untilAll(instances, "calls go on", ({ micros }) => micros.length > 100);
  await measure("server stopped");

  await server.kill();
  await sleep(2_000);
  await measure("server dead");
  await server.start();
  t.diagnostic(`all had rejoined after ${await untilJoined(instances)} ms`);
  await measure("server restarted");

  assert.deepEqual(
    instances.map(({ errors }) => errors),
    [0, 0, 0],
  );
  for (const index of [1, 2]) {
    const [down, up] = instances[index].notices.slice(earlier[index]);
    assert.match(down, /^fleet default: cannot use the store/);
    assert.equal(up, "fleet default: the store is back");
  }
  await instances[2].ask("force 600");
  await untilState(instances, "FORCED_OPEN");
});

scenario("corrupt and newer reports are counted, and an instance that stops withdraws its own", async (t) => {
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
  assert.deepEqual(
    keys.filter((key) => /:report:(?!bad)/.test(key)),
    [],
  );
  for (const key of keys) assert.notEqual(await server.command("PTTL", key), -1, `${key} expires`);
});

scenario("it works on a cluster, whichever node has the fleet's slot", async (t) => {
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

scenario("both Node clients reach the primary through a sentinel", async (t) => {
  const sentinel = await startServer(t, { watches: await startServer(t) });
  const instances = await startFleet(t, ["redis", "ioredis"], sentinel, BREAKER);
  await instances[0].ask("force 600");
  await untilState(instances, "FORCED_OPEN");
});
