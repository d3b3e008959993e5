// Envoy's CPU per request with and without the filter, and how late its retries come.
//
// Usage: run.mjs [ROUNDS] [PATTERN of the cases' names]. wrk loads each variant in turn, in short rounds, so that
// drift hits all alike. The CPU time is the scheduler's own count for all of Envoy's threads, which only Linux offers.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { generate, launch } from "../../../examples/envoy/envoy.mjs";
import {
  closedAddress,
  eventually,
  gaps,
  managerOf,
  routesOf,
  scratch,
  send,
  startProxy,
  times,
  writeConfig,
} from "../../../tests/hosts/envoy/harness.mjs";
import { floorsOf } from "./floor.mjs";

const ROUNDS = Number(process.argv[2] ?? 15);
const WANTED = new RegExp(process.argv[3] ?? "");
const SLICE_MS = 170;
const BACKOFF_MS = 50;

const standard = { preset: "standard" };
const breaker = { ...standard, retry: false };
const limits = { bulkhead: { maxConcurrentCalls: 1_000 }, rateLimiter: { limitForPeriod: 1e9 } };
const keyed = {
  ...breaker,
  rateLimiter: { limitForPeriod: 1e6, limitRefreshPeriod: "1h" },
  proxy: { key: { header: "x-tenant" } },
};
/** A window that 10% of failures do not trip. */
const wide = (slidingWindowSize, slidingWindowType = "COUNT_BASED") => ({
  circuitBreaker: { slidingWindowSize, slidingWindowType, minimumNumberOfCalls: 100 },
});

/** nginx fails a tenth of the requests under a `flaky` name, and all under a `down` one. */
const CASES = [
  { name: "breaker", title: "Breaker and timeouts", policy: breaker },
  { name: "limits", title: "The same with bulkhead and rate limiter", policy: { ...breaker, ...limits } },
  { name: "flaky", title: "Breaker and timeouts, 10% failures", policy: breaker },
  { name: "flaky-100", title: "The same, window of 100 calls", policy: { ...breaker, ...wide(100) } },
  { name: "flaky-10000", title: "The same, window of 10,000 calls", policy: { ...breaker, ...wide(10_000) } },
  {
    name: "timed",
    title: "Breaker, full window of 60 s",
    policy: { ...breaker, ...wide(60, "TIME_BASED") },
    fillSeconds: 60,
  },
  // With the preset, calls would wait for the breaker to close, and too few would end to be timed.
  { name: "down", title: "Breaker, 100% failures, so open", policy: wide(100) },
  { name: "many", title: "Breaker, 1,000 policies in turn", policy: breaker, count: 1_000 },
  { name: "keys", title: "Breaker and rate limiter, 100,000 keys in turn", policy: keyed, keys: 100_000 },
  { name: "retry", title: "The standard preset, with retries", policy: standard },
  {
    name: "flaky-retry",
    title: "The same, 10% failures",
    policy: { ...standard, retry: { waitDuration: 1 } },
  },
  { name: "five", title: "The same with bulkhead and rate limiter", policy: { ...standard, ...limits } },
].filter(({ name }) => WANTED.test(name));

const retries = ({ policy }) => policy.preset === "standard" && policy.retry !== false;
/** The floor knows nothing of refusals, keys, or windows of time. */
const hasFloor = ({ name }) => !["timed", "down", "keys"].includes(name);

function writeScratch(name, content) {
  writeFileSync(join(scratch, name), content);
  return join(scratch, name);
}

async function startNginx() {
  const address = await closedAddress();
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path .;`);
  const config = `${process.getuid() === 0 ? "user root;" : ""} daemon off; master_process off; pid nginx.pid;
    events { worker_connections 8192; }
    http { ${paths.join(" ")} access_log off; keepalive_requests 1000000000; split_clients $request_id $fails { 10% 1; * 0; }
      server { listen ${address};
        location / { return 200 "ok"; }
        location /flaky { if ($fails) { return 503 "no"; } return 200 "ok"; }
        location /down { return 503 "no"; } } }`;
  // To nginx itself, the variable NGINX is a list of sockets.
  const args = ["-p", scratch, "-c", writeScratch("nginx.conf", config), "-e", "stderr"];
  const nginx = spawn(process.env.NGINX, args, { stdio: "inherit", env: {} });
  process.once("exit", () => nginx.kill("SIGKILL"));
  nginx.unref();
  await eventually(() => fetch(`http://${address}`));
  return address;
}

const nginx = await startNginx();

/** The same work without tripline: Envoy refuses or retries by itself. */
function removeFilter(subject, listener) {
  const filters = managerOf(listener).http_filters;
  filters.shift();
  delete filters[0].typed_config.upstream_http_filters;
  const [route] = routesOf(listener);
  if (retries(subject)) Object.assign(route.route.retry_policy, { retry_on: "5xx", num_retries: 4 });
  if (subject.name === "down") Object.assign(route, { route: undefined, direct_response: { status: 503 } });
}

/** What each variant changes in the listener. */
const EDITS = {
  filter() {},
  bare: removeFilter,
  authz(subject, listener) {
    removeFilter(subject, listener);
    const server_uri = { uri: `http://${nginx}`, cluster: "backend_0", timeout: "10s" };
    managerOf(listener).http_filters.unshift({
      name: "ext_authz",
      typed_config: {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz",
        http_service: { server_uri, path_prefix: subject.name === "down" ? "" : "/allow" },
      },
    });
  },
  floor(subject, listener) {
    const floors = floorsOf({
      hasLimits: "bulkhead" in subject.policy,
      writesResults: "circuitBreaker" in subject.policy,
      retries: retries(subject),
    });
    const [filter, router] = managerOf(listener).http_filters;
    const plugins = { listener: filter, gate: router.typed_config.upstream_http_filters?.[0] };
    for (const [role, plugin] of Object.entries(plugins).filter(([, plugin]) => plugin)) {
      const file = writeScratch(`${subject.name}-${role}.wasm`, floors[role]);
      plugin.typed_config.config.vm_config.code.local.filename = file;
    }
  },
};

function start(subject, variant) {
  const names = times(subject.count ?? 1, (index) => `${subject.name}-${index}`);
  const file = writeConfig(Object.fromEntries(names.map((name) => [name, subject.policy])));
  const bootstrap = generate(
    file,
    names.map((name) => `/${name}/=${name}@${nginx}`),
  );
  // One pool of connections serves all the routes.
  const { listeners, clusters } = bootstrap.static_resources;
  clusters.splice(0, clusters.length, ...clusters.filter(({ name }) => !/^backend_[1-9]/.test(name)));
  for (const { route } of routesOf(listeners[0])) route.cluster = "backend_0";
  EDITS[variant](subject, listeners[0]);
  return launch(bootstrap);
}

function cpuMicros({ pid }) {
  const nanos = (task) => Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10);
  return readdirSync(`/proc/${pid}/task`).reduce((sum, task) => sum + nanos(task), 0) / 1_000;
}

async function microsPerRequest({ name, count = 1, keys }, envoy) {
  const headers = keys ? `{ ["x-tenant"] = tostring(n % ${keys}) }` : "nil";
  const first = Math.floor(Math.random() * (keys ?? 1));
  const inTurn = `n = ${first} function request() n = n + 1 return wrk.format(nil, "/${name}-" .. n % ${count} .. "/", ${headers}) end`;
  const script = count > 1 || keys ? ["-s", writeScratch("turns.lua", inTurn)] : [];
  const before = cpuMicros(envoy);
  const wrk = promisify(execFile)(process.env.WRK, ["-t1", "-c32", ...script, `${envoy.url}/${name}-0/`]);
  // Its own shortest run is a second.
  setTimeout(() => wrk.child.kill("SIGINT"), SLICE_MS);
  const { stdout } = await wrk;
  const requests = Number(stdout.match(/(\d+) requests in/)[1]);
  const failed = Number(stdout.match(/Non-2xx.*: (\d+)/)?.[1] ?? 0) / requests;
  assert.doesNotMatch(stdout, /Socket errors/);
  assert.ok(name === "down" ? failed === 1 : failed <= (name.startsWith("flaky") ? 0.2 : 0), stdout);
  return (cpuMicros(envoy) - before) / requests;
}

const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];

async function measure(subject) {
  const variants = ["filter", "bare", "authz"].concat(hasFloor(subject) ? "floor" : []);
  const envoys = await Promise.all(variants.map((variant) => start(subject, variant)));
  for (let half = 0; half < 2 * (subject.fillSeconds ?? 0); half++) {
    await Promise.all([send(`${envoys[0].url}/${subject.name}-0/`), sleep(500)]);
  }
  // The first round is a warm-up.
  const rounds = times(ROUNDS + 1, () => ({}));
  for (const round of rounds) {
    for (const [index, envoy] of envoys.entries())
      round[variants[index]] = await microsPerRequest(subject, envoy);
  }
  await Promise.all(envoys.map((envoy) => envoy.stop()));

  const median = (read) => quantile(rounds.slice(1).map(read), 0.5);
  const added = (variant) => median((round) => round[variant] - round.bare);
  const ratio = (added("authz") / added("filter")).toFixed(1);
  const cells = [
    median((round) => round.bare),
    added("filter"),
    hasFloor(subject) ? added("floor") : undefined,
  ];
  console.log(
    `| ${subject.title} | ${cells.map((cell) => cell?.toFixed(1) ?? "").join(" | ")} | ${added("authz").toFixed(1)} | ${ratio}x |`,
  );
}

async function measureLateness() {
  const proxy = await startProxy({ late: { retry: { waitDuration: BACKOFF_MS } } });
  const lateness = [];
  for (let batch = 0; batch < 10; batch++) {
    const responses = await Promise.all(times(10, () => proxy.call("late", [503, 503, 200])));
    lateness.push(...responses.flatMap(gaps).map((gap) => gap - BACKOFF_MS));
  }
  await proxy.finish();
  console.log(`
| ${lateness.length} retries, as the backend sees them | Earliest | Median | 99th percentile | Latest |
|---|--:|--:|--:|--:|
| Milliseconds after the backoff | ${[0, 0.5, 0.99, 1].map((share) => quantile(lateness, share).toFixed(1)).join(" | ")} |`);
  assert.ok(Math.min(...lateness) >= 0, "a retry came early");
}

console.log(`
| Envoy, 2 workers, median of ${ROUNDS} rounds | CPU µs a request, no filter | Added µs | Floor | An ext_authz hop adds | Ratio |
|---|--:|--:|--:|--:|--:|`);
for (const subject of CASES) await measure(subject);
if (WANTED.test("late")) await measureLateness();
