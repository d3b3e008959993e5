// Real Envoy in front of a scripted upstream. A policy called NAME guards the paths under /NAME/.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { generate, launch, locate } from "../../../examples/envoy/envoy.mjs";

export const scratch = mkdtempSync(join(tmpdir(), "tripline-envoy-test-"));
process.once("exit", () => rmSync(scratch, { recursive: true }));

/** Runs `check` until it stops throwing. */
export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await sleep(10)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

export const tally = (values) =>
  Object.fromEntries(
    [...new Set(values)].map((value) => [value, values.filter((it) => it === value).length]),
  );

/** Starts a call every `gapMs`, and gives each one's error code or status, or "left". */
export async function steadily(count, gapMs, call) {
  const start = performance.now();
  const endings = [];
  for (let index = 0; index < count; index++) {
    endings.push(
      call(index).then(
        ({ code, status }) => code ?? status,
        () => "left",
      ),
    );
    await sleep(Math.max(0, start + (index + 1) * gapMs - performance.now()));
  }
  return Promise.all(endings);
}

export async function listen(server, port = 0) {
  await once(server.listen(port, "127.0.0.1").unref(), "listening");
  return `127.0.0.1:${server.address().port}`;
}

/** An address that refuses connections. */
export async function closedAddress() {
  const server = createServer();
  const address = await listen(server);
  await once(server.close(), "close");
  return address;
}

/**
 * A server that answers each script's requests with its replies, in order. A reply is a status,
 * { status, headers }, "reset", "hang" (until the test ends `seen[i].response`), or a function.
 */
export async function startUpstream() {
  const scripts = [];
  const server = createServer({ keepAliveTimeout: 0 }, async (incoming, response) => {
    const { replies, seen } = scripts[Number(incoming.url.split("/").at(-1))];
    const reply = replies[seen.length] ?? 418;
    const attempt = { at: performance.now(), headers: incoming.headers, response };
    seen.push(attempt);
    response.on("close", () => Object.assign(attempt, { isClosed: true }));
    attempt.body = await buffer(incoming).catch(() => undefined);
    if (typeof reply === "function") reply(response);
    else if (reply === "reset") incoming.socket.destroy();
    else if (reply !== "hang") response.writeHead(reply.status ?? reply, reply.headers).end("upstream");
  });
  const script = (replies) => {
    const entry = { id: scripts.length, replies, seen: [] };
    scripts.push(entry);
    return entry;
  };
  return { server, address: await listen(server), script };
}

/** Sends a request on a connection of its own, so that requests spread over Envoy's workers. */
export function send(url, { body, ...options } = {}) {
  const outgoing = request(url, { agent: false, ...options });
  const done = once(outgoing, "response").then(async ([incoming]) => {
    const bytes = await buffer(incoming);
    const { statusCode: status, headers, rawHeaders, trailers } = incoming;
    const text = bytes.length < 1e6 ? bytes.toString() : undefined;
    return { status, headers, rawHeaders, trailers, bytes, text, code: headers["x-tripline-error"] };
  });
  if (typeof body === "function") body(outgoing);
  else outgoing.end(body);
  const abort = () => {
    done.catch(() => {});
    outgoing.on("error", () => {}).destroy();
  };
  return Object.assign(done, { outgoing, abort });
}

export function writeConfig(policies) {
  const file = join(scratch, "policies.json");
  const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
  writeFileSync(file, JSON.stringify({ policies }).replace(/[\x7f-\x9f\uffff]/g, escaped));
  return file;
}

export const managerOf = (listener) => listener.filter_chains[0].filters[0].typed_config;
export const routesOf = (listener) => managerOf(listener).route_config.virtual_hosts[0].routes;
export const pluginOf = (listener) => managerOf(listener).http_filters[0].typed_config.config;

/** `backends` sends some policies elsewhere, `routes` adds routes, and `edit` changes the bootstrap. */
export async function startProxy(policies, { backends = {}, routes, file, edit, ...options } = {}) {
  const upstream = await startUpstream();
  const ownRoutes = Object.keys(policies).map(
    (name) => `/${name}/=${name}@${backends[name] ?? upstream.address}`,
  );
  const bootstrapFor = (config) => generate(config, [...ownRoutes, ...(routes?.(upstream.address) ?? [])]);
  const bootstrap = bootstrapFor(file ?? writeConfig(policies));
  await edit?.(bootstrap);
  return { ...(await watch(bootstrap, upstream, options)), bootstrapFor };
}

/** Runs Envoy on any bootstrap whose listener is called `ingress`. */
export async function watch(bootstrap, upstream, options) {
  const envoy = await launch(bootstrap, options);
  const page = async (path) => (await fetch(envoy.admin + path)).text();
  /** The sum of a metric's series that have these labels; `undefined` if there is none. */
  const stat = async (metric, labels) => {
    const wanted = Object.entries(labels).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
    const lines = (await page(`/stats/prometheus?filter=${metric}`)).split("\n");
    const found = lines.filter(
      (line) => line.startsWith(`${metric}{`) && wanted.every((it) => line.includes(it)),
    );
    return found.length ? found.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0) : undefined;
  };
  const untilStat = (metric, labels, value) =>
    eventually(async () =>
      assert.equal(await stat(metric, labels), value, `${metric} ${JSON.stringify(labels)}`),
    );

  return {
    ...envoy,
    upstream,
    page,
    stat,
    untilStat,
    untilState: (name, state) =>
      untilStat("resilience4j_circuitbreaker_state", { name, state: state.toLowerCase() }, 1),
    untilFree: (name, slots) =>
      untilStat("resilience4j_bulkhead_available_concurrent_calls", { name }, slots),
    untilQueued: (name, calls) => untilStat("tripline_bulkhead_queued_calls", { name }, calls),
    untilJudged: (name, kind, attempts) =>
      untilStat("resilience4j_circuitbreaker_calls_seconds_count", { name, kind }, attempts),
    untilLogged: (pattern) => eventually(() => assert.match(envoy.log(), pattern)),
    /** A promise of the response. Both have `seen`, the attempts that reached the upstream. */
    call(name, replies, requestOptions) {
      const { id, seen } = upstream.script(replies);
      const sent = send(`${envoy.url}/${name}/${id}`, requestOptions);
      sent.then((response) => Object.assign(response, { seen }), Boolean);
      const arrived = (count = 1) => eventually(() => assert.equal(seen.length, count));
      return Object.assign(sent, { seen, arrived });
    },
    /** Stops Envoy, and fails if a VM has crashed. */
    async finish() {
      await envoy.stop();
      assert.doesNotMatch(envoy.log(), /panicked|Function: \w+ failed|Segmentation/);
    },
  };
}

/** The times between a call's attempts. */
export const gaps = ({ seen }) => seen.slice(1).map((attempt, index) => attempt.at - seen[index].at);

export function assertWaits(response, least) {
  const waits = gaps(response);
  assert.equal(waits.length, least.length);
  assert.ok(
    waits.every((wait, index) => wait >= least[index]),
    `waited ${waits}, but at least ${least} was due`,
  );
}

/** What `tripline envoy` prints for these policies. */
export const written = (policies, ...args) =>
  execFileSync(locate("TRIPLINE_CLI"), ["envoy", writeConfig(policies), ...args], {
    encoding: "utf8",
    stdio: "pipe",
  });

export const typed = (type, fields) => ({ "@type": `type.googleapis.com/${type}`, ...fields });

export function socketAddress(address) {
  const [host, port] = address.split(":");
  return { socket_address: { address: host, port_value: Number(port) } };
}

export const clusterOf = (name, addresses, fields) => ({
  name,
  load_assignment: {
    cluster_name: name,
    endpoints: [
      { lb_endpoints: addresses.map((address) => ({ endpoint: { address: socketAddress(address) } })) },
    ],
  },
  ...fields,
});

export const filterChain = (manager) => ({
  filters: [
    {
      name: "envoy.filters.network.http_connection_manager",
      typed_config: typed(
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        {
          stat_prefix: "ingress",
          use_remote_address: true,
          ...manager,
        },
      ),
    },
  ],
});

/** A bootstrap with one listener, whose fields are given. */
export const bootstrapOf = (listener, clusters, fields) => ({
  node: { id: "test", cluster: "test" },
  admin: { address: socketAddress("127.0.0.1:0") },
  static_resources: {
    listeners: [{ name: "ingress", address: socketAddress("127.0.0.1:0"), ...listener }],
    clusters,
  },
  ...fields,
});
