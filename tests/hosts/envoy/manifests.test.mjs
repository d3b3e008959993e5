// The manifests for Istio and Envoy Gateway, turned into the config that each gives Envoy. No control plane is run.

import assert from "node:assert/strict";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { Agent } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { loadAll } from "js-yaml";
import { locate } from "../../../examples/envoy/envoy.mjs";
import {
  assertWaits,
  bootstrapOf,
  clusterOf,
  eventually,
  filterChain,
  scratch,
  startUpstream,
  times,
  typed,
  watch,
  written,
} from "./harness.mjs";

const upstream = await startUpstream();
const WASM = "envoy.extensions.filters.http.wasm.v3.Wasm";
const FILTER_URL = "oci://registry.example/tripline:latest";
const router = () => ({
  name: "envoy.filters.http.router",
  typed_config: typed("envoy.extensions.filters.http.router.v3.Router"),
});
const asText = (config) => typed("google.protobuf.StringValue", { value: JSON.stringify(config) });
const vm = { runtime: "envoy.wasm.runtime.v8", code: { local: { filename: locate("TRIPLINE_FILTER") } } };
const policyFor = (match, initialState) => ({
  flights: { retry: { waitDuration: "100ms" }, circuitBreaker: { initialState }, proxy: { match: [match] } },
});

async function assertRetries(proxy) {
  for (const response of await Promise.all(times(6, () => proxy.call("flights", [503, "reset", 200])))) {
    assert.equal(response.status, 200);
    assertWaits(response, [100, 100]);
  }
  const { status, seen } = await proxy.call("flights", [503, 200], { method: "POST", body: "pay" });
  assert.deepEqual([status, seen.length], [503, 1]);
  assert.doesNotMatch(proxy.log(), /no tripline filter under the router/);
}

test("Istio: the plugin arrives by ECDS, retries beside Istio's own policy, and keeps its state through updates", async (t) => {
  const cluster = "outbound|80||flights.shop.svc.cluster.local";
  const manifests = (initialState) =>
    loadAll(
      written(
        policyFor("outbound|80||flights.*", initialState),
        "--output",
        "istio",
        "--wasm",
        FILTER_URL,
        "--namespace",
        "shop",
        "--label",
        "app=search",
        "--istio-version",
        "1.29",
      ),
    );
  const [plugin, { spec }] = manifests("CLOSED");
  assert.deepEqual(
    [plugin.spec.selector.matchLabels, spec.workloadSelector.labels],
    [{ app: "search" }, { app: "search" }],
  );
  const [routerPatch, routePatch] = spec.configPatches.map(({ patch }) => patch.value);

  // A file stands in for ADS. Istio gives a plugin no vm_id, and a new environment with each update.
  const name = "extensions.istio.io/wasmplugin/shop.tripline";
  const path = join(scratch, "ecds.json");
  let version = 0;
  const publish = ({ spec: { pluginConfig, failStrategy } }) => {
    const environment_variables = {
      key_values: { ISTIO_META_WASM_PLUGIN_RESOURCE_VERSION: String(++version) },
    };
    const config = {
      name: "shop.tripline",
      failure_policy: failStrategy,
      configuration: asText(pluginConfig),
      vm_config: { ...vm, environment_variables },
    };
    const resource = typed("envoy.config.core.v3.TypedExtensionConfig", {
      name,
      typed_config: typed(WASM, { config }),
    });
    writeFileSync(`${path}.new`, JSON.stringify({ version_info: String(version), resources: [resource] }));
    renameSync(`${path}.new`, path);
  };
  publish(plugin);
  const config_source = { path_config_source: { path } };
  const [gate] = routerPatch.typed_config.upstream_http_filters;
  assert.equal(gate.name, name);
  gate.config_discovery.config_source = config_source;
  const http_filters = [
    { name, config_discovery: { config_source, type_urls: [typed(WASM)["@type"]] } },
    routerPatch,
  ];
  const retry_policy = {
    retry_on: "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes",
    num_retries: 2,
    retriable_status_codes: [503],
    ...routePatch.route.retry_policy,
  };
  const routes = [
    { name: "default", match: { prefix: "/" }, route: { cluster, timeout: "0s", retry_policy } },
  ];
  const listener = {
    filter_chains: [
      filterChain({
        http_filters,
        use_remote_address: false,
        route_config: { virtual_hosts: [{ name: "flights", domains: ["*"], routes }] },
      }),
    ],
  };
  const unlimited = { circuit_breakers: { thresholds: [{ max_retries: 4294967295 }] } };
  const proxy = await watch(
    bootstrapOf(listener, [clusterOf(cluster, [upstream.address], unlimited)]),
    upstream,
  );
  t.after(proxy.finish);
  await assertRetries(proxy);
  // envoy-rules.yml counts on this form of a name.
  assert.match(
    await proxy.page("/stats/prometheus"),
    /^tripline_call_duration_seconds_bucket_le_0_025__name_flights_\{/m,
  );

  const agent = new Agent({ keepAlive: true });
  t.after(() => agent.destroy());
  const status = async () => (await proxy.call("flights", [200], { agent })).status;
  assert.equal(await status(), 200);
  for (const [initialState, expected] of [
    ["FORCED_OPEN", 503],
    ["CLOSED", 200],
  ]) {
    publish(manifests(initialState)[0]);
    await eventually(async () => assert.equal(await status(), expected));
    const gauge = new RegExp(`state=${initialState.toLowerCase()};.name=flights;: 1`);
    await eventually(async () => assert.match(await proxy.page("/stats?filter=circuitbreaker_state"), gauge));
  }
});

/** The three operations of RFC 6902 that the manifest uses. */
function applyPatch(document, { op, path, from, value }) {
  const parentOf = (pointer) =>
    pointer
      .split("/")
      .slice(1, -1)
      .reduce((node, key) => node[key], document);
  const keyOf = (pointer) => pointer.split("/").at(-1);
  if (op === "test") assert.equal(parentOf(path)[keyOf(path)], value);
  else parentOf(path)[keyOf(path)] = op === "copy" ? parentOf(from)[keyOf(from)] : value;
}

test("Envoy Gateway: the patch copies the filter under the router, and only the policy's routes get it", async (t) => {
  const args = [
    "--output",
    "envoy-gateway",
    "--wasm",
    FILTER_URL,
    "--namespace",
    "shop",
    "--gateway",
    "edge",
  ];
  const [extension, patches] = loadAll(written(policyFor("httproute/shop/flights/*"), ...args));
  const [{ name, config, code }] = extension.spec.wasm;
  assert.deepEqual(code, { type: "Image", image: { url: "registry.example/tripline:latest" } });

  const vm_id = "envoyextensionpolicy/shop/tripline/wasm/0";
  const filter = `envoy.filters.http.wasm/${vm_id}`;
  const wasm = typed(WASM, { config: { name, configuration: asText(config), vm_config: { ...vm, vm_id } } });
  const enabled = { [filter]: typed("envoy.config.route.v3.FilterConfig", { config: {} }) };
  const route = (service) => ({
    name: `httproute/shop/${service}/rule/0/match/0/*`,
    match: { prefix: `/${service}/` },
    route: { cluster: `httproute/shop/${service}/rule/0` },
    typed_per_filter_config: enabled,
  });
  const services = ["flights", "hotels"];
  const listener = {
    per_connection_buffer_limit_bytes: 32_768,
    default_filter_chain: filterChain({
      http_filters: [{ name: filter, disabled: true, typed_config: wasm }, router()],
      route_config: {
        virtual_hosts: [{ name: "shop/edge/http/*", domains: ["*"], routes: services.map(route) }],
      },
    }),
  };
  for (const { name, operation } of patches.spec.jsonPatches) {
    assert.equal(name, "shop/edge/http");
    applyPatch(listener, operation);
  }
  const circuit_breakers = { thresholds: [{ max_retries: 1_024 }] };
  const clusters = services.map((it) =>
    clusterOf(`httproute/shop/${it}/rule/0`, [upstream.address], { circuit_breakers }),
  );
  const proxy = await watch(bootstrapOf(listener, clusters), upstream);
  t.after(proxy.finish);
  await assertRetries(proxy);
  assert.equal((await proxy.call("hotels", [503, 200])).status, 503);
});

test("the shipped manifests are what the command writes", () => {
  const standard = (match) => ({ flights: { preset: "standard", proxy: { match: [match] } } });
  const samples = {
    istio: written(
      standard("outbound|80||flights.*"),
      "--output",
      "istio",
      "--wasm",
      FILTER_URL,
      "--label",
      "app=flight-search",
    ),
    "envoy-gateway": written(
      standard("httproute/default/flights/*"),
      "--output",
      "envoy-gateway",
      "--wasm",
      FILTER_URL,
      "--gateway",
      "eg",
    ),
  };
  for (const [name, text] of Object.entries(samples)) {
    const file = new URL(`../../../pkg-templates/envoy/${name}.yaml`, import.meta.url);
    if (process.env.TRIPLINE_REGENERATE) writeFileSync(file, text);
    assert.equal(readFileSync(file, "utf8"), text, "run this test with TRIPLINE_REGENERATE=1");
  }
});

test("the command says what a manifest lacks", () => {
  for (const [args, stderr] of [
    [["--output", "istio"], /--wasm is "tripline.wasm", but .* must be a URL/],
    [["--output", "envoy-gateway", "--wasm", FILTER_URL], /needs --gateway NAME/],
    [["--output", "istio", "--wasm", FILTER_URL, "--label", "app"], /must be KEY=VALUE/],
    [["--output", "blocks", "--route", "/=flights@127.0.0.1:9"], /--route is only for a bootstrap/],
    [[], /a bootstrap needs a --route/],
  ]) {
    assert.throws(() => written(policyFor("flights.*"), ...args), { stderr });
  }
});
