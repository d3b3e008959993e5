// Crashes and storms.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import binaryen from "binaryen";
import { eventually, managerOf, pluginOf, scratch, send, startProxy, times } from "./harness.mjs";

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

test("a storm of failures, stalls, unread bodies and aborts leaves no slot, socket or memory behind", async (t) => {
  const limits = {
    circuitBreaker: { failureRateThreshold: 60, waitDurationInOpenState: "5ms" },
    timeLimiter: { timeoutDuration: "60ms", totalDuration: "300ms", idleTimeout: "40ms" },
    bulkhead: { maxConcurrentCalls: 8, queueCapacity: 12 },
    rateLimiter: { limitForPeriod: 20, limitRefreshPeriod: "10ms", timeoutDuration: "10ms" },
  };
  const proxy = await startProxy(
    {
      direct: limits,
      retried: { ...limits, retry: { waitDuration: "3ms" } },
      keyed: {
        ...limits,
        retry: { waitDuration: "3ms" },
        proxy: { key: { header: "x-tenant" }, priority: { header: "x-priority" } },
      },
    },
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
  const stalled = (response) => response.write("half");
  const large = Buffer.alloc(2 << 20);
  const replies = [200, 200, 200, 200, 200, 200, 200, 404, 429, 503, 503, "reset", "hang", cutShort, stalled];
  /** Takes a large response's headers, reads nothing for a while, and leaves. */
  const neglect = async (url) => {
    const outgoing = request(url, { agent: false }).on("error", Boolean).end();
    await once(outgoing, "response").catch(Boolean);
    await sleep(pick([1, 80]));
    outgoing.destroy();
  };
  const client = async () => {
    for (let turn = 0; turn < 60; turn++) {
      const { id } = proxy.upstream.script(times(3, () => pick(replies)));
      const options = pick([{}, { method: "PUT", body: "data" }, { method: "POST", body: "data" }]);
      const headers = { "x-tenant": pick(["a", "b"]), "x-priority": pick(["high", "normal", "low"]) };
      const sent = send(`${proxy.url}/${pick(["direct", "retried", "keyed"])}/${id}`, {
        agent,
        headers,
        ...options,
      });
      const patience = pick([1, 5, STUCK_MS, STUCK_MS, STUCK_MS]);
      const timer = setTimeout(
        patience === STUCK_MS ? () => assert.fail(`call ${id} is stuck`) : sent.abort,
        patience,
      );
      await sent.catch(Boolean);
      clearTimeout(timer);
      await sleep(2);
    }
    const { id } = proxy.upstream.script([(response) => response.end(large)]);
    await neglect(`${proxy.url}/${pick(["direct", "retried"])}/${id}`);
  };
  const round = async () => {
    await Promise.all(times(40, client));
    for (const name of ["direct", "retried"])
      await Promise.all([proxy.untilFree(name, 8), proxy.untilQueued(name, 0)]);
    await eventually(async () =>
      assert.doesNotMatch(
        await proxy.page("/stats?filter=^cluster.*upstream_rq_(pending_)?active"),
        /: [1-9]/,
      ),
    );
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
