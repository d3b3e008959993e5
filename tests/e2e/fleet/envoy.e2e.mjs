// The Envoy filter in a fleet with Node instances, on a real Valkey.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Redis } from "ioredis";
import { Registry } from "tripline";
import { shareState } from "tripline/redis";
import { locate } from "../../../examples/envoy/envoy.mjs";
import {
  eventually,
  pluginOf,
  startUpstream,
  steadily,
  tally,
  times,
  watch,
  written,
} from "../../hosts/envoy/harness.mjs";
import { accessRule, onEnd, startServer } from "./support.mjs";

const policies = {
  flights: { circuitBreaker: { slidingWindowSize: 2, waitDurationInOpenState: "1h" } },
  quota: {
    rateLimiter: { limitForPeriod: 20, limitRefreshPeriod: "1s", timeoutDuration: 0, scope: "fleet" },
  },
};
const quiet = { info() {}, warn() {}, error() {} };

async function startEnvoy(t, server, login) {
  const upstream = await startUpstream();
  const routes = Object.keys(policies).flatMap((name) => [
    "--route",
    `/${name}/=${name}@${upstream.address}`,
  ]);
  const addresses = [
    "--listen",
    "127.0.0.1:0",
    "--admin",
    "127.0.0.1:0",
    "--fleet",
    `127.0.0.1:${server.port}`,
  ];
  const args = [...routes, ...addresses, "--fleet-namespace", "shop", "--wasm", locate("TRIPLINE_FILTER")];
  const bootstrap = JSON.parse(written(policies, ...args));
  const { configuration } = pluginOf(bootstrap.static_resources.listeners[0]);
  const config = JSON.parse(configuration.value);
  configuration.value = JSON.stringify({ ...config, fleet: { ...config.fleet, ...login } });
  const proxy = await watch(bootstrap, upstream);
  onEnd(t, proxy.finish);
  return proxy;
}

async function startNode(t, server) {
  const client = new Redis(server.url).on("error", Boolean);
  const registry = new Registry({ policies }, { logger: quiet });
  const fleet = shareState(registry, client, { namespace: "shop" });
  onEnd(t, () => fleet.stop().then(() => client.disconnect()));
  await fleet.ready;
  return { registry, fleet };
}

test("Envoys and Node instances share overrides, open breakers and a limit", async (t) => {
  const server = await startServer(t);
  await server.command("ACL", "SETUSER", "envoy", "on", ">dummy", ...accessRule);
  const envoys = await Promise.all([
    startEnvoy(t, server),
    startEnvoy(t, server, { username: "envoy", password: "dummy" }),
  ]);
  const { registry, fleet } = await startNode(t, server);
  const flights = registry.get("flights");
  await eventually(() =>
    assert.equal(fleet.status().instances, 3, "each Envoy counts once, however many workers it has"),
  );

  await t.test("one switch forces the breaker open everywhere, and releases it", async () => {
    fleet.override("flights", "FORCED_OPEN", { duration: "1m" });
    for (const envoy of envoys) {
      await envoy.untilState("flights", "FORCED_OPEN");
      const responses = await Promise.all(times(8, () => envoy.call("flights", [200])));
      assert.deepEqual(tally(responses.map(({ code }) => code)), { CIRCUIT_BREAKER_OPEN: 8 });
    }
    flights.reset();
    for (const envoy of envoys) await envoy.untilState("flights", "CLOSED");
  });

  await t.test("the Envoys together keep to the limit", async () => {
    const load = (count) =>
      Promise.all(envoys.map((envoy) => steadily(count, 25, () => envoy.call("quota", [200]))));
    await load(120);
    const start = performance.now();
    const admitted = tally((await load(160)).flat())[200];
    const limit = 20 * ((performance.now() - start) / 1_000 + 1);
    assert.ok(admitted > 40 && admitted <= limit, `${admitted} calls were admitted, against ${limit}`);
  });

  await t.test("when most of the fleet has opened, the rest follows", async () => {
    for (const envoy of envoys) await Promise.all(times(2, () => envoy.call("flights", [500])));
    await eventually(() => assert.equal(flights.state, "OPEN"));
  });

  await t.test("without the store Envoy goes on, says so once, and joins again", async () => {
    const [envoy] = envoys;
    const warnings = () =>
      envoy.log().match(/\[warning\].*no reply from the cluster tripline_fleet/g)?.length ?? 0;
    const before = warnings();
    await server.kill();
    await eventually(() => assert.equal(warnings(), before + 1));
    await eventually(async () => assert.equal((await envoy.call("quota", [200])).status, 200));
    await server.start();
    await eventually(() => assert.equal(fleet.status().connection, "CONNECTED"));
    fleet.override("flights", "FORCED_OPEN", { duration: "1m" });
    await envoy.untilState("flights", "FORCED_OPEN");
    assert.equal(warnings(), before + 1);
  });
});
