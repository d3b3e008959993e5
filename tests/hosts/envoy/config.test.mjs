import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { generate, launch } from "../../../examples/envoy/envoy.mjs";
import { managerOf, pluginOf, routesOf, scratch, send, startProxy, times, writeConfig } from "./harness.mjs";

const ODD_NAME = 'v1.name=x;"é';
const refuses = { circuitBreaker: { initialState: "FORCED_OPEN" } };
const written = `
policies:
  metadata: &refuses { circuitBreaker: { initialState: FORCED_OPEN } }
  route: *refuses
  backend_1: *refuses
  '${ODD_NAME}': *refuses
  shop: { <<: *refuses, proxy: { match: ["httproute/shop/*", "httproute/shop/api/rule/9"] } }
  api: { <<: *refuses, proxy: { match: ["httproute/shop/api/*"] } }
  misspelt: *refuses
`;
const proxy = await startProxy(
  { metadata: refuses },
  {
    routes: (address) => [`/named/@${address}`, `/open/@${address.replace("127.0.0.1", "localhost")}`],
    edit({ static_resources: { listeners } }) {
      pluginOf(listeners[0]).configuration.value = written;
      const add = (prefix, cluster, name, policy) =>
        routesOf(listeners[0]).push({
          match: { prefix },
          name,
          route: { cluster },
          metadata: policy && { filter_metadata: { tripline: { policy } } },
        });
      add("/all-three/", "backend_1", "route", "metadata");
      add("/route/", "backend_1", "route");
      add("/cluster/", "backend_1", "other");
      add("/bare/", "backend_0", "other");
      add("/odd/", "backend_0", "", ODD_NAME);
      add("/typo/", "backend_0", "", "metadta");
      add("/gateway/", "backend_0", "httproute/shop/web/rule/0/match/0/*");
      add("/longer/", "backend_0", "httproute/shop/api/rule/0/match/0/*");
      add("/listed/", "backend_1", "httproute/shop/api/rule/9");
      add("/listed-cluster/", "backend_1", "httproute/shop/web/rule/1");
    },
  },
);
after(proxy.finish);

const policyAt = async (path, options) => JSON.parse((await proxy.call(path, [], options)).text).policy;

test("metadata chooses the policy, else the route's name, else the cluster's", async () => {
  assert.equal(await policyAt("all-three"), "metadata");
  assert.equal(await policyAt("route"), "route");
  assert.equal(await policyAt("cluster"), "backend_1");
});

test("a crooked path gets the policy of the path that the backend sees", async () => {
  for (const path of ["/open/../route/0", "//route/0", "/%72oute/0"]) {
    assert.equal(JSON.parse((await send(proxy.url, { path })).text).policy, "route");
  }
});

test("a request with no policy, or no route, passes untouched", async () => {
  const response = await proxy.call("bare", [503], { headers: { "x-tripline-policy": "route" } });
  assert.deepEqual([response.status, response.text, response.code], [503, "upstream", undefined]);
  assert.equal((await send(`${proxy.url}/nowhere`)).status, 404);
});

test("metadata that names no policy is logged", async () => {
  assert.equal((await proxy.call("typo", [200])).status, 200);
  await proxy.untilLogged(/\[error\].*a route is not protected: .*metadta/);
});

test("a policy's name stays text in a body and a label", async () => {
  assert.equal(await policyAt("odd"), ODD_NAME);
  await proxy.untilStat("tripline_refusals_total", { name: ODD_NAME, code: "CIRCUIT_BREAKER_OPEN" }, 1);
});

test("the command passes any name and text on to the filter", async (t) => {
  const [names, body] = [[`a\${b}`, "line\nbreak", "\x7f\x85é", "backend_0"], "\x7f\x85\u2028\uffff😀\\"];
  const file = writeConfig(
    Object.fromEntries(names.map((name) => [name, { ...refuses, fallback: { body } }])),
  );
  const routes = (address) => [
    `/open/@${address}`,
    ...names.map((name, index) => `/${index}/=${name}@${address}`),
  ];
  const odd = await startProxy({}, { file, routes });
  t.after(odd.finish);
  for (const index of names.keys()) assert.equal((await odd.call(index, [200])).text, body);
  assert.equal((await odd.call("open", [200])).text, "upstream", "a cluster is named like a policy");
  await odd.untilStat("tripline_refusals_total", { name: "line\\nbreak" }, 1);
});

test("the command names the settings that have no effect in Envoy", () => {
  const file = writeConfig({ pay: { timeLimiter: { timeoutDuration: "1s", cancelRunningFuture: false } } });
  const { stderr } = spawnSync(process.env.TRIPLINE_CLI, ["envoy", file, "--route", "/=pay@127.0.0.1:9"]);
  assert.match(String(stderr), /note: pay: timeLimiter.cancelRunningFuture: false is ignored/);
});

test("proxy.match takes whole names first, and then the longest pattern", async () => {
  assert.equal(await policyAt("gateway"), "shop");
  assert.equal(await policyAt("longer"), "api");
  assert.equal(await policyAt("listed"), "shop");
  assert.equal(await policyAt("listed-cluster"), "backend_1");
});

test("requests without a policy are counted, and a policy that nothing selects is named", async () => {
  const before = await proxy.stat("tripline_unmatched_requests_total", {});
  await Promise.all(times(5, () => proxy.call("bare", [200])));
  await proxy.untilStat("tripline_unmatched_requests_total", {}, before + 5);
  await proxy.untilLogged(/no policy covers a request with route "other" and cluster "backend_0"/);
  await proxy.untilLogged(/\[warning\].*misspelt: no request has selected this policy/);
  assert.equal(proxy.log().match(/misspelt: no request/g).length, 1);
  assert.doesNotMatch(proxy.log(), /: metadata: no request/);
});

const TOO_WIDE = { circuitBreaker: { slidingWindowType: "TIME_BASED", slidingWindowSize: 600 } };
const BAD_SETTINGS = [
  [{ retry: { maxAtempts: 3 } }, /pay\.retry\.maxAtempts: unknown key/],
  [{ rateLimiter: { scope: "fleet" } }, /pay\.rateLimiter\.scope: got fleet/],
  [TOO_WIDE, /pay\.circuitBreaker\.slidingWindowSize: got 600, but at most 120 seconds fit/],
];

test("the filter and the command refuse a bad config, naming the key", async () => {
  for (const [pay, message] of BAD_SETTINGS) {
    assert.throws(() => generate(writeConfig({ pay }), ["/=pay@127.0.0.1:9"]), { stderr: message });
    const bootstrap = proxy.bootstrapFor(writeConfig({ metadata: refuses }));
    pluginOf(bootstrap.static_resources.listeners[0]).configuration.value = JSON.stringify({
      policies: { pay },
    });
    await assert.rejects(launch(bootstrap), message);
  }
});

test("a config that still has the hop fails at boot, with the upgrade step", async () => {
  const bootstrap = proxy.bootstrapFor(writeConfig({ metadata: refuses }));
  pluginOf(bootstrap.static_resources.listeners[0]).root_id = "behind-hop";
  await assert.rejects(launch(bootstrap), /internal hop, which is gone. Run `tripline envoy` again/);
});

test("on a host that lacks what it needs, the filter says so and does not start", () => {
  const [OK, NOT_FOUND] = [0, 1];
  const module = new WebAssembly.Module(readFileSync(process.env.TRIPLINE_FILTER));
  const imports = { env: {}, wasi_snapshot_preview1: {} };
  for (const { module: from, name } of WebAssembly.Module.imports(module)) imports[from][name] = () => OK;
  const log = [];
  imports.env.proxy_get_property = () => NOT_FOUND;
  imports.env.proxy_log = (_, at, length) => {
    log.push(Buffer.from(exports.memory.buffer, at, length).toString());
    return OK;
  };
  const { exports } = new WebAssembly.Instance(module, imports);
  exports._initialize();
  exports.proxy_on_context_create(1, 0);
  assert.equal(exports.proxy_on_configure(1, 0), 0);
  assert.match(log.join(), /this proxy lacks Envoy's xds properties/);
});

test("the command refuses a bad route, naming it", () => {
  const file = writeConfig({ pay: refuses });
  for (const [routes, stderr] of [
    [["/a=pay"], /has no backend/],
    [["a=pay@127.0.0.1:9"], /must begin with \//],
    [["/a=pay@127.0.0.1"], /must be HOST:PORT/],
    [["/a=pay@https://127.0.0.1:9"], /without TLS/],
    [["/a=py@127.0.0.1:9"], /--route \/a: .*py.*pay/],
    [["/a=pay@127.0.0.1:9", "/a@[::1]:9"], /--route \/a is given twice/],
  ]) {
    assert.throws(() => generate(file, routes), { stderr });
  }
});

/** The filter's configs in the bootstrap that has a route for each of these policies. */
function filterConfigs(file, names) {
  const routes = names.map((name, index) => `/${index}/=${name}@127.0.0.1:9`);
  const plugins = generate(file, routes).static_resources.listeners.map(pluginOf);
  return plugins.flatMap((plugin) => plugin?.configuration.value ?? []);
}

test("the filter's config reads as the settings that the command was given", () => {
  const effective = (file) =>
    JSON.parse(execFileSync(process.env.TRIPLINE_CLI, ["check", "--json", file], { stdio: "pipe" })).policies;
  const own = writeConfig({
    "api.example.com": { preset: "standard", retry: false, timeLimiter: { totalDuration: null } },
    empty: {},
    defaults: { circuitBreaker: {}, retry: {}, timeLimiter: {}, bulkhead: {}, rateLimiter: {}, fallback: {} },
    flat: { retry: { enableExponentialBackoff: false, exponentialBackoffMultiplier: 3 } },
    random: { preset: "standard", retry: { randomizedWaitFactor: 0.2, budget: false } },
    late: { preset: "standard", timeLimiter: { timeoutDuration: "1m", totalDuration: "30s" } },
    total: { timeLimiter: { totalDuration: "5s" }, bulkhead: { queueCapacity: 1_000 } },
    both: { timeLimiter: { timeoutDuration: "1s", totalDuration: "5s" }, bulkhead: { adaptive: true } },
  });
  for (const file of [
    own,
    "tests/data/configs/flight-search.yml",
    "tests/data/configs/streaming.properties",
  ]) {
    const [wanted, passedOn] = [effective(file), join(scratch, "passed-on.json")];
    const found = filterConfigs(file, Object.keys(wanted)).map((text) => {
      writeFileSync(passedOn, text);
      return effective(passedOn);
    });
    assert.deepEqual(Object.assign({}, ...found), wanted);
  }
});

test("10,000 policies fit the filter's config, and the command refuses what does not", () => {
  const names = times(10_000, (index) => `p${index}`);
  const each = (settings) =>
    writeConfig(Object.fromEntries(names.map((name, index) => [name, settings(index)])));
  const file = each((index) => ({ preset: "standard", bulkhead: { maxConcurrentCalls: index } }));
  const [text] = filterConfigs(file, names);
  assert.equal(Object.keys(JSON.parse(text).policies).length, names.length);
  assert.ok(text.length < 4 << 20);

  const bulky = writeConfig({ default: { fallback: { body: "x".repeat(50_000) } } });
  assert.throws(() => filterConfigs(bulky, names.slice(0, 100)), { stderr: /filter would refuse.*4 MiB/s });
});

test("only a bootstrap that retries gets the gate, and the longest prefix comes first", () => {
  const file = writeConfig({ again: { retry: {} }, once: { retry: { maxAttempts: 1 } } });
  const listener = (...routes) => generate(file, routes).static_resources.listeners[0];
  const gate = (it) => managerOf(it).http_filters.at(-1).typed_config.upstream_http_filters?.[0].name;
  assert.equal(gate(listener("/=once@127.0.0.1:9")), undefined);
  const both = listener("/=once@127.0.0.1:9", "/deep=again@127.0.0.1:9");
  assert.equal(gate(both), "tripline");
  assert.deepEqual(
    routesOf(both).map(({ match }) => match.prefix),
    ["/deep", "/"],
  );
});

test("the example runs", () => {
  const output = execFileSync(process.execPath, ["examples/envoy/run.mjs"], { encoding: "utf8" });
  assert.match(output, /retry in 200ms.*CLOSED to OPEN.*Lisbon.*HALF_OPEN to CLOSED/s);
});
