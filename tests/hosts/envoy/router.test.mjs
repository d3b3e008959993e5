// The blocks that `tripline envoy` writes, pasted into configs whose routes and clusters have settings of their own.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, describe, test } from "node:test";
import { load } from "js-yaml";
import { locate } from "../../../examples/envoy/envoy.mjs";
import {
  assertWaits,
  bootstrapOf,
  closedAddress,
  clusterOf,
  eventually,
  filterChain,
  gaps,
  listen,
  startUpstream,
  tally,
  times,
  typed,
  watch,
  written,
} from "./harness.mjs";

const retry = { maxAttempts: 3, waitDuration: "100ms" };
const timed = { retry, timeLimiter: { timeoutDuration: "600ms" } };
const policies = {
  plain: { retry, proxy: { match: ["eager", "hosts", "narrow", "small", "redirecting"] } },
  ungated: { ...timed, circuitBreaker: {} },
  timed: { ...timed, proxy: { match: ["patient"] } },
  covered: { retry, fallback: { body: "stand-in" } },
  lost: { preset: "standard", timeLimiter: { totalDuration: "3s" } },
  shadow: {
    mode: "shadow",
    ...timed,
    circuitBreaker: { slidingWindowSize: 2, waitDurationInOpenState: "1h" },
    fallback: { body: "stand-in" },
  },
  broken: { retry, chaos: { errorRate: 100, status: 502 } },
  flaky: { retry: { maxAttempts: 50, waitDuration: "1ms" }, chaos: { errorRate: 50 } },
  delayed: { chaos: { delayRate: 100, delay: "300ms" } },
};

const upstream = await startUpstream();
const sick = await listen(createServer((_, response) => response.writeHead(503).end()));
const blocksFor = (...args) =>
  load(written(policies, "--output", "blocks", "--wasm", locate("TRIPLINE_FILTER"), ...args));
const blocks = blocksFor();
const { circuit_breakers, retry_policy, stats_config } = blocks;

const route = (name, action) => ({
  name,
  match: { prefix: `/${name}/` },
  route: { cluster: "backend", ...action },
});
const PROTOCOL = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
const codecOnly = blocks.http_filters[1].typed_config.upstream_http_filters.slice(1);
const lua = (inline_string) => ({
  name: "lua",
  typed_config: typed("envoy.extensions.filters.http.lua.v3.Lua", { default_source_code: { inline_string } }),
});
const stamp = lua("function envoy_on_response(it) it:headers():add('x-stamp', 'yes') end");

const routes = [
  ...["plain", "timed", "covered", "lost", "shadow", "broken", "flaky", "delayed"].map((name) => route(name)),
  route("eager", { retry_policy: { retry_on: "5xx", num_retries: 5 } }),
  route("redirecting", { internal_redirect_policy: {} }),
  route("patient", { retry_policy }),
  route("hosts", { cluster: "hosts", retry_policy }),
  route("narrow", { cluster: "narrow" }),
  route("ungated", { cluster: "ungated" }),
  { ...route("small"), request_body_buffer_limit: 1_000 },
];
const clusters = [
  clusterOf("backend", [upstream.address], { circuit_breakers }),
  clusterOf("hosts", [sick, await closedAddress(), upstream.address], {
    circuit_breakers,
    lb_policy: "ROUND_ROBIN",
  }),
  clusterOf("eu", [sick], { circuit_breakers }),
  clusterOf("us", [upstream.address], { circuit_breakers }),
  clusterOf("narrow", [upstream.address], { circuit_breakers: { thresholds: [{ max_retries: 0 }] } }),
  clusterOf("ungated", [upstream.address], {
    typed_extension_protocol_options: {
      [PROTOCOL]: typed(PROTOCOL, {
        explicit_http_config: { http_protocol_options: {} },
        http_filters: codecOnly,
      }),
    },
  }),
];

function start(http_filters, table, options) {
  const route_config = { virtual_hosts: [{ name: "all", domains: ["*"], routes: table }] };
  const listener = { filter_chains: [filterChain({ http_filters, route_config })] };
  return watch(bootstrapOf(listener, clusters, { stats_config }), upstream, options);
}

const proxy = await start([stamp, ...blocks.http_filters], routes, { workers: 1 });
after(proxy.finish);
const post = { method: "POST", body: "pay" };
const retryAfter = (seconds) => ({ status: 429, headers: { "retry-after": seconds } });

test("the first request to a cluster already keeps to the policy's waits", async () => {
  assertWaits(await proxy.call("plain", [503, "reset", 200]), [100, 100]);
});

describe("beside Envoy's own settings", { concurrency: true }, () => {
  test("a route's own retry policy sends nothing that the policy would not", async () => {
    const exhausted = await proxy.call("eager", [503, 503, 503, 200]);
    assert.deepEqual(
      [exhausted.status, exhausted.text, exhausted.headers["x-envoy-ratelimited"]],
      [503, "upstream", undefined],
    );
    assertWaits(exhausted, [100, 100]);
    for (const reply of [503, "reset"]) {
      const { status, seen } = await proxy.call("eager", [reply, 200], post);
      assert.deepEqual([status, seen.length], [503, 1]);
    }
  });

  test("a retry goes to a host that has not failed it", async () => {
    const statuses = [];
    for (let turn = 0; turn < 12; turn++) statuses.push((await proxy.call("hosts", [200])).status);
    assert.deepEqual(tally(statuses), { 200: 12 });
  });

  for (const name of ["patient", "timed"]) {
    test(`${name}: a Retry-After that is longer than an attempt's time is waited for`, async () => {
      const slow = (response) => setTimeout(() => response.end(), 150);
      const response = await proxy.call(name, [retryAfter("2"), slow]);
      assert.equal(response.status, 200);
      assertWaits(response, [2_000]);
    });
  }

  test("a retry that Envoy refuses ends the call with its last response, and the log says what to raise", async () => {
    const { status, text, headers, seen } = await proxy.call("narrow", [503, 200]);
    assert.deepEqual([status, text, seen.length], [503, "upstream", 1]);
    assert.doesNotMatch(Object.keys(headers).join(), /x-tripline/);
    assert.equal((await proxy.call("narrow", ["reset", 200])).code, "SERVICE_UNAVAILABLE");
    await proxy.untilLogged(/raise max_retries/);
  });

  test("a body that outgrows the route's buffer is sent once", async () => {
    const { status, seen } = await proxy.call("small", [503, 200], {
      method: "PUT",
      body: "x".repeat(2 << 20),
    });
    assert.deepEqual([status, seen.length], [503, 1]);
  });

  test("a request that Envoy redirects by itself gets the policy of its new route", async () => {
    const { id, seen } = upstream.script([503, 503, 503]);
    const redirect = { status: 302, headers: { location: `${proxy.url}/covered/${id}` } };
    const { text } = await proxy.call("redirecting", [redirect]);
    assert.deepEqual([text, seen.length], ["stand-in", 3]);
  });

  test("a fallback passes the other filters", async () => {
    for (const reply of [503, "reset", (response) => response.writeHead(500).end()]) {
      const { text, headers } = await proxy.call("covered", [reply, reply, reply]);
      assert.deepEqual([text, headers["x-stamp"]], ["stand-in", "yes"]);
    }
  });

  test("without the gate Envoy still retries, no more than the policy says, and the log says so once", async () => {
    for (const replies of [
      [503, "reset", 200],
      ["hang", 200],
    ]) {
      const { status, seen } = await proxy.call("ungated", replies);
      assert.deepEqual([status, seen.length], [200, replies.length]);
    }
    for (const [reply, options, attempts, code] of [
      [503, {}, 3, "SERVICE_UNAVAILABLE"],
      ["reset", {}, 3, "SERVICE_UNAVAILABLE"],
      ["hang", {}, 3, "TIMEOUT"],
      [404, {}, 1, undefined],
      [503, post, 1, undefined],
      ["reset", post, 1, "SERVICE_UNAVAILABLE"],
      ["hang", post, 1, "TIMEOUT"],
    ]) {
      const response = await proxy.call(
        "ungated",
        times(5, () => reply),
        options,
      );
      assert.deepEqual([response.seen.length, response.code], [attempts, code], String(reply));
    }
    assert.equal(proxy.log().match(/cluster ungated meet no tripline filter under the router/g).length, 1);
  });

  test("the standard preset hedges a lost GET, replaces a lost PUT, and lets a slow call finish", async () => {
    for (let turn = 0; turn < 20; turn++) await proxy.call("lost", [200]);
    const slow = await proxy.call("lost", [(response) => setTimeout(() => response.end("slow"), 1_500), 200]);
    assert.equal(slow.text, "slow");
    for (const options of [{}, { method: "PUT", body: "seat" }]) {
      const call = proxy.call("lost", ["hang", 200], options);
      await call.arrived();
      await proxy.call("lost", [200]);
      assert.deepEqual([(await call).status, call.seen.length], [200, 2]);
      await eventually(() => assert.ok(call.seen[0].isClosed));
    }
  });

  test("shadow mode sends every request once and untouched, and counts what it would have done", async () => {
    const slow = await proxy.call("shadow", [
      (response) => setTimeout(() => response.writeHead(503).end("late"), 900),
    ]);
    assert.deepEqual(
      [slow.status, slow.text, slow.seen[0].headers["x-envoy-expected-rq-timeout-ms"]],
      [503, "late", "15000"],
    );
    for (const status of [503, 503, 200]) {
      const response = await proxy.call("shadow", [status, 200]);
      assert.deepEqual(
        [response.status, response.text, response.code, response.seen.length],
        [status, "upstream", undefined, 1],
      );
    }
    await proxy.untilState("shadow", "OPEN");
    for (const [action, count] of Object.entries({ timeout: 1, retry: 1, reject: 2 })) {
      await proxy.untilStat("tripline_shadow_total", { name: "shadow", action }, count);
    }
  });

  test("chaos fails or delays attempts in place of the backend, and is logged once", async () => {
    const broken = await proxy.call("broken", [200]);
    assert.deepEqual([broken.status, broken.code, broken.seen.length], [502, "SERVICE_UNAVAILABLE", 0]);
    const flaky = await Promise.all(times(10, () => proxy.call("flaky", [503, 200])));
    for (const { status, seen } of flaky) assert.deepEqual([status, seen.length], [200, 2]);
    const start = performance.now();
    assert.ok((await proxy.call("delayed", [200])).seen[0].at - start >= 300);
    assert.equal(proxy.log().match(/broken: chaos is on/g).length, 1);
  });
});

const manual = readFileSync(new URL("../../../docs/envoy-setup.md", import.meta.url), "utf8");
const samples = [...manual.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => load(text));

test("the manual's policies are ones that the filter takes", () => {
  const configs = samples.filter((sample) => sample.policies);
  assert.equal(configs.length, 3);
  for (const config of configs) {
    assert.match(written(config.policies, "--output", "blocks", "--fleet", "127.0.0.1:9"), /tripline_fleet/);
  }
});

test("the manual's route fails over to another cluster, from Envoy 1.40 on", async (t) => {
  const action = samples.find((sample) => sample.route).route;
  const starting = start(blocks.http_filters, [{ ...route("plain"), route: action }]);
  const { version } = JSON.parse(await proxy.page("/server_info"));
  if (Number(version.match(/\/1\.(\d+)\./)[1]) < 40) return assert.rejects(starting, /Envoy did not start/);
  const failover = await starting;
  t.after(failover.finish);
  assert.deepEqual(
    tally((await Promise.all(times(8, () => failover.call("plain", [200])))).map((it) => it.status)),
    { 200: 8 },
  );
  const unsafe = await failover.call("plain", [200], post);
  assert.deepEqual([unsafe.status, unsafe.seen.length], [503, 0]);
});

test("--keep-route keeps the route that was matched before a filter changed the headers", async (t) => {
  const removesHeader = lua("function envoy_on_request(it) it:headers():remove('x-beta') end");
  removesHeader.typed_config.clear_route_cache = false;
  const beta = { ...route("timed"), request_headers_to_add: [{ header: { key: "x-route", value: "beta" } }] };
  beta.match.headers = [{ name: "x-beta", present_match: true }];
  const kept = await start(
    [removesHeader, ...blocksFor("--keep-route").http_filters],
    [beta, route("timed")],
    { workers: 1 },
  );
  t.after(kept.finish);
  for (const replies of [
    [503, 200],
    ["hang", 200],
  ]) {
    const response = await kept.call("timed", replies, { headers: { "x-beta": "1" } });
    assert.deepEqual([response.status, response.seen[1].headers["x-route"]], [200, "beta"]);
    assert.ok(gaps(response)[0] >= 100);
  }
});
