// Reloads, crashes and long runs.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import binaryen from "binaryen";
import {
  eventually,
  managerOf,
  pluginOf,
  scratch,
  send,
  startProxy,
  times,
  writeConfig,
} from "./harness.mjs";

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

test("a reload shows in the stats without a call", async (t) => {
  const policies = (initialState) => ({ switched: { circuitBreaker: { initialState } } });
  const proxy = await startReloadable(t, policies("CLOSED"), "600");
  await proxy.reload(proxy.bootstrapFor(writeConfig(policies("FORCED_OPEN"))), "success");
  await proxy.untilState("switched", "FORCED_OPEN");
});

test("a live VM keeps its permits, and a crashed one's come back", async (t) => {
  // A copy of the filter that traps on a request's trailers.
  const module = binaryen.readBinary(readFileSync(process.env.TRIPLINE_FILTER));
  module.setFeatures(binaryen.Features.MVP | binaryen.Features.BulkMemory | binaryen.Features.BulkMemoryOpt);
  module.addFunction(
    "trap",
    binaryen.createType([binaryen.i32, binaryen.i32]),
    binaryen.i32,
    [],
    module.unreachable(),
  );
  module.removeExport("proxy_on_request_trailers");
  module.addFunctionExport("trap", "proxy_on_request_trailers");
  const filename = join(scratch, "trapping.wasm");
  writeFileSync(filename, module.emitBinary());

  const proxy = await startProxy(
    {
      slot: { bulkhead: { maxConcurrentCalls: 1 } },
      tripped: { circuitBreaker: { slidingWindowSize: 1, waitDurationInOpenState: "1h" } },
    },
    {
      edit: (bootstrap) =>
        Object.assign(pluginOf(bootstrap.static_resources.listeners[0]).vm_config.code.local, { filename }),
    },
  );
  t.after(proxy.stop);
  await proxy.call("tripped", [500]);
  const holder = proxy.call("slot", ["hang"], { method: "PUT", body: (outgoing) => outgoing.write("a") });
  await holder.arrived();
  await sleep(6_500);
  await eventually(async () => {
    for (const { code } of await Promise.all(times(8, () => proxy.call("slot", [200]))))
      assert.equal(code, "BULKHEAD_FULL");
  });

  holder.outgoing.addTrailers({ "x-last": "1" });
  holder.outgoing.end();
  await proxy.untilLogged(/proxy_on_request_trailers failed/);
  holder.abort();
  await eventually(async () => {
    for (let call = 0; call < 8; call++) assert.equal((await proxy.call("slot", [200])).status, 200);
    assert.equal((await proxy.call("tripped", [200])).code, "CIRCUIT_BREAKER_OPEN");
  });
});

test("after a soak with aborts and failures, no permit is held and memory is flat", async (t) => {
  const limits = {
    circuitBreaker: { failureRateThreshold: 60, waitDurationInOpenState: "5ms" },
    timeLimiter: { timeoutDuration: "60ms", totalDuration: "300ms" },
    bulkhead: { maxConcurrentCalls: 8, queueCapacity: 12 },
    rateLimiter: { limitForPeriod: 20, limitRefreshPeriod: "10ms", timeoutDuration: "10ms" },
  };
  const proxy = await startProxy(
    { direct: limits, retried: { ...limits, retry: { waitDuration: "3ms" } } },
    {
      // Else Envoy waits a second before it passes on that a response was cut short.
      edit({ static_resources: { listeners } }) {
        for (const listener of listeners) managerOf(listener).delayed_close_timeout = "0.01s";
      },
    },
  );
  const agent = new Agent({ keepAlive: true });
  t.after(proxy.finish);

  const STUCK_MS = 60_000;
  let seed = 7;
  const pick = (choices) => {
    seed = (seed * 48_271) % 0x7fff_ffff;
    return choices[seed % choices.length];
  };
  const cutShort = (response) => response.write("half", () => response.destroy());
  const replies = [200, 200, 200, 200, 200, 404, 429, 503, 503, "reset", "hang", cutShort];
  const client = async () => {
    for (let turn = 0; turn < 60; turn++) {
      const { id } = proxy.upstream.script(times(3, () => pick(replies)));
      const options = pick([{}, { method: "PUT", body: "data" }, { method: "POST", body: "data" }]);
      const sent = send(`${proxy.url}/${pick(["direct", "retried"])}/${id}`, { agent, ...options });
      const patience = pick([1, 5, STUCK_MS, STUCK_MS, STUCK_MS]);
      const timer = setTimeout(
        patience === STUCK_MS ? () => assert.fail(`call ${id} is stuck`) : sent.abort,
        patience,
      );
      await sent.catch(Boolean);
      clearTimeout(timer);
      await sleep(2);
    }
  };
  const round = async () => {
    await Promise.all(times(40, client));
    for (const name of ["direct", "retried"])
      await Promise.all([proxy.untilFree(name, 8), proxy.untilQueued(name, 0)]);
    const { allocated } = JSON.parse(await proxy.page("/memory"));
    const stats = (await proxy.page("/stats?filter=wasmcustom")).split("\n").length;
    return { heap: Number(allocated), vm: await proxy.stat("tripline_vm_memory_bytes", {}), stats };
  };

  const warm = await round();
  for (let more = 0; more < 2; more++) await round();
  const last = await round();
  t.diagnostic(JSON.stringify({ warm, last }));
  for (const name of ["direct", "retried"]) {
    // A probe's slot that had leaked would keep the breaker from closing.
    await eventually(async () => {
      await proxy.call(name, [200, 200, 200]);
      assert.equal(await proxy.stat("resilience4j_circuitbreaker_state", { name, state: "closed" }), 1);
    });
    const attempts = await proxy.stat("resilience4j_circuitbreaker_calls_seconds_count", { name });
    assert.ok(attempts > 100, `only ${attempts} attempts got through ${name}`);
    t.diagnostic(`${name}: ${attempts} attempts`);
  }
  assert.equal(last.stats, warm.stats);
  assert.ok(last.vm - warm.vm <= 128 << 10, "the VMs' memory grew");
  assert.ok(last.heap - warm.heap <= 8 << 20, "Envoy's heap grew");
});
