// Reloads through a listener file that Envoy watches.

import assert from "node:assert/strict";
import { mkdtempSync, renameSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { generate } from "../../../examples/envoy/envoy.mjs";
import { eventually, managerOf, pluginOf, scratch, startProxy, times, writeConfig } from "./harness.mjs";

/** Envoy with its listeners in a file that it watches. `reload` waits until the update has had this result. */
async function startReloadable(t, policies, drainSeconds) {
  const path = join(mkdtempSync(join(scratch, "lds-")), "lds.json");
  const publish = ({ static_resources: { listeners } }) => {
    const type = "type.googleapis.com/envoy.config.listener.v3.Listener";
    const resources = listeners.splice(0).map((listener) => ({ "@type": type, ...listener }));
    writeFileSync(`${path}.new`, JSON.stringify({ resources }));
    renameSync(`${path}.new`, path);
  };
  const proxy = await startProxy(policies, {
    flags: ["--drain-time-s", drainSeconds],
    edit(bootstrap) {
      publish(bootstrap);
      bootstrap.node = { id: "test", cluster: "test" };
      bootstrap.dynamic_resources = { lds_config: { path_config_source: { path } } };
    },
  });
  t.after(proxy.finish);
  const reload = async (bootstrap, result) => {
    const updates = () => proxy.page(`/stats?filter=lds.update_${result}`);
    const before = await updates();
    publish(bootstrap);
    await eventually(async () => assert.notEqual(await updates(), before));
  };
  return { ...proxy, reload };
}

test("timers go on once the config that a VM began with is gone", async (t) => {
  const policies = (timeoutDuration) => ({ timed: { timeLimiter: { timeoutDuration } } });
  const proxy = await startReloadable(t, policies(50), "1");
  const timeOut = async () => {
    for (const { code } of await Promise.all(times(8, () => proxy.call("timed", ["hang"]))))
      assert.equal(code, "TIMEOUT");
  };
  await timeOut();
  await proxy.reload(proxy.bootstrapFor(writeConfig(policies(60))), "success");
  await timeOut();
  await eventually(async () =>
    assert.doesNotMatch(await proxy.page("/stats?filter=total_.*_draining"), /: [1-9]/),
  );
  await timeOut();
});

test("state and calls outlive a reload, and a bad reload changes nothing", async (t) => {
  const policies = (slots) => ({
    tripped: { circuitBreaker: { slidingWindowSize: slots, waitDurationInOpenState: "1h" } },
    slots: { bulkhead: { maxConcurrentCalls: slots } },
    retried: { retry: { maxAttempts: 1 + slots, waitDuration: 50 } },
  });
  const proxy = await startReloadable(t, policies(1), "600");

  await proxy.call("tripped", [500]);
  const [running, retrying] = [proxy.call("slots", ["hang"]), proxy.call("retried", ["hang", 503, 200])];
  await Promise.all([running.arrived(), retrying.arrived()]);

  await proxy.reload(proxy.bootstrapFor(writeConfig(policies(2))), "success");
  const [second] = await eventually(async () => {
    const call = proxy.call("slots", ["hang"]);
    await Promise.race([call.then(() => assert.fail("the old limit still applies")), call.arrived()]);
    return [call];
  });
  assert.equal((await proxy.call("slots", [200])).code, "BULKHEAD_FULL");
  assert.equal((await proxy.call("tripped", [200])).code, "CIRCUIT_BREAKER_OPEN");
  retrying.seen[0].response.writeHead(503).end();
  assert.deepEqual([(await retrying).status, retrying.seen.length], [503, 2]);
  for (const call of [running, second]) call.seen[0].response.end();
  await proxy.untilFree("slots", 2);

  const bad = proxy.bootstrapFor(writeConfig(policies(3)));
  pluginOf(bad.static_resources.listeners[0]).configuration.value = "policies: { slots: { bulkhed: {} } }";
  await proxy.reload(bad, "rejected");
  assert.equal((await proxy.call("tripped", [200])).code, "CIRCUIT_BREAKER_OPEN");
  await proxy.untilFree("slots", 2);

  // The filter takes this one, in which nothing has a breaker. Envoy does not.
  const late = proxy.bootstrapFor(writeConfig({ ...policies(3), tripped: { bulkhead: {} } }));
  managerOf(late.static_resources.listeners[0]).http_filters.pop();
  await proxy.reload(late, "rejected");
  assert.equal((await proxy.call("tripped", [200])).code, "CIRCUIT_BREAKER_OPEN");
});

test("calls on old connections do not undo a reload, and going back to the old config works", async (t) => {
  const policies = (initialState) => ({
    switched: { circuitBreaker: { initialState } },
    idle: { circuitBreaker: { initialState } },
    keyed: { circuitBreaker: { initialState }, proxy: { key: { header: "x-tenant" } } },
    added: initialState === "CLOSED" ? { bulkhead: {} } : { circuitBreaker: { initialState } },
  });
  const proxy = await startReloadable(t, policies("CLOSED"), "600");
  const statuses = async (agent) => {
    const names = ["switched", "keyed", "added"].flatMap((name) => times(8, () => name));
    const calls = names.map((name) => proxy.call(name, [200], { agent, headers: { "x-tenant": "a" } }));
    return [...new Set((await Promise.all(calls)).map(({ status }) => status))];
  };
  const old = new Agent({ keepAlive: true });
  t.after(() => old.destroy());
  assert.deepEqual(await statuses(old), [200]);

  await proxy.reload(proxy.bootstrapFor(writeConfig(policies("FORCED_OPEN"))), "success");
  await proxy.untilState("idle", "FORCED_OPEN");
  for (let round = 0; round < 5; round++) assert.deepEqual(await statuses(old), [503]);
  assert.deepEqual(await statuses(false), [503]);
  await proxy.untilState("switched", "FORCED_OPEN");

  await proxy.reload(proxy.bootstrapFor(writeConfig(policies("CLOSED"))), "success");
  await eventually(async () => assert.deepEqual(await statuses(false), [200]));
  await sleep(1_200);
  assert.deepEqual(await statuses(old), [200]);
  await proxy.untilState("switched", "CLOSED");
});

test("the gauges of a policy or a part that is removed read zero", async (t) => {
  const open = { circuitBreaker: { initialState: "FORCED_OPEN" } };
  const proxy = await startReloadable(t, { gone: open, changed: open, kept: open }, "1");
  for (const name of ["gone", "changed", "kept"]) await proxy.call(name, []);
  const remaining = writeConfig({ changed: { bulkhead: { maxConcurrentCalls: 7 } }, kept: open });
  const routes = ["changed", "kept"].map((name) => `/${name}/=${name}@${proxy.upstream.address}`);
  await proxy.reload(generate(remaining, routes), "success");
  for (const name of ["gone", "changed"])
    await proxy.untilStat("resilience4j_circuitbreaker_state", { name }, 0);
  await proxy.untilFree("changed", 7);
  await proxy.untilState("kept", "FORCED_OPEN");
});

test("a key's used limit outlives a change of maxKeys", async (t) => {
  const rateLimiter = { limitForPeriod: 1, limitRefreshPeriod: "1h", timeoutDuration: 0 };
  const policies = (maxKeys) => ({ keyed: { rateLimiter, proxy: { key: { header: "x-tenant" }, maxKeys } } });
  const proxy = await startReloadable(t, policies(1), "1");
  const status = async (tenant) =>
    (await proxy.call("keyed", [200], { headers: { "x-tenant": tenant } })).status;
  assert.equal(await status("a"), 200);
  await proxy.reload(proxy.bootstrapFor(writeConfig(policies(1_000))), "success");
  let tenants = 0;
  // Under the old limit, new keys share one permit.
  await eventually(async () => {
    assert.deepEqual([await status(`t${tenants++}`), await status(`t${tenants++}`)], [200, 200]);
  });
  assert.equal(await status("a"), 429);
});
