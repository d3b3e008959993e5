// Envoy's CPU per request with and without the filter, and how late its retries come.
//
// Usage: run.mjs [ROUNDS]. wrk loads each variant in turn, in short rounds, so that drift hits all alike.
// The CPU time is the scheduler's own count for all of Envoy's threads, which only Linux offers.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { generate, launch } from "../../../examples/envoy/envoy.mjs";
import {
  closedAddress,
  eventually,
  gaps,
  managerOf,
  routesOf,
  scratch,
  startUpstream,
  times,
  writeConfig,
} from "../../../tests/envoy/harness.mjs";

const ROUNDS = Number(process.argv[2] ?? 12);
const BACKOFF_MS = 50;

const breaker = { preset: "standard", retry: false };
const limits = { bulkhead: { maxConcurrentCalls: 1_000 }, rateLimiter: { limitForPeriod: 1e9 } };
const policies = {
  breaker,
  limits: { ...breaker, ...limits },
  standard: { preset: "standard" },
  everything: { preset: "standard", ...limits },
  late: { retry: { waitDuration: BACKOFF_MS } },
};

async function startNginx() {
  const [address, config] = [await closedAddress(), join(scratch, "nginx.conf")];
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path .;`);
  writeFileSync(
    config,
    `${process.getuid() === 0 ? "user root;" : ""} daemon off; master_process off; pid nginx.pid; events {}
     http { ${paths.join(" ")} access_log off; keepalive_requests 1000000000; server { listen ${address}; return 200 "ok"; } }`,
  );
  // To nginx itself, the variable NGINX is a list of sockets.
  const nginx = spawn(process.env.NGINX, ["-p", scratch, "-c", config, "-e", "stderr"], {
    stdio: "inherit",
    env: {},
  });
  process.once("exit", () => nginx.kill("SIGKILL"));
  nginx.unref();
  await eventually(() => fetch(`http://${address}`));
  return address;
}

const [nginx, upstream] = await Promise.all([startNginx(), startUpstream()]);
const file = writeConfig(policies);

/** Envoy with these policies, each at /NAME. `edit` changes each listener. */
function start(names, edit = () => {}) {
  const routes = names.map((name) => `/${name}=${name}@${name === "late" ? upstream.address : nginx}`);
  const bootstrap = generate(file, routes);
  bootstrap.static_resources.listeners.forEach(edit);
  return launch(bootstrap);
}

function withoutFilter(listener) {
  managerOf(listener).http_filters.splice(0, managerOf(listener).http_filters.length - 1);
  for (const route of routesOf(listener)) route.typed_per_filter_config = undefined;
}

function withExtAuthz(listener) {
  managerOf(listener).http_filters[0] = {
    name: "ext_authz",
    typed_config: {
      "@type": "type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz",
      http_service: { server_uri: { uri: `http://${nginx}`, cluster: "backend_0", timeout: "10s" } },
    },
  };
}

const envoys = await Promise.all([
  start(["breaker", "standard"], withoutFilter),
  start(["breaker"], withExtAuthz),
  start(["breaker", "limits"]),
  start(["standard", "everything", "late"]),
]);
const [bare, authz, direct, hopping] = envoys;

function cpuMicros({ pid }) {
  const nanos = (task) => Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10);
  return readdirSync(`/proc/${pid}/task`).reduce((sum, task) => sum + nanos(task), 0) / 1_000;
}

async function microsPerRequest(envoy, name) {
  const before = cpuMicros(envoy);
  const { stdout } = await promisify(execFile)(process.env.WRK, [
    "-t1",
    "-c32",
    "-d1s",
    `${envoy.url}/${name}`,
  ]);
  assert.doesNotMatch(stdout, /Non-2xx|Socket errors/);
  return (cpuMicros(envoy) - before) / Number(stdout.match(/(\d+) requests in/)[1]);
}

// Each stands next to the one that it is compared with.
const variants = {
  authz: [authz, "breaker"],
  breaker: [direct, "breaker"],
  plain: [bare, "breaker"],
  limits: [direct, "limits"],
  standard: [hopping, "standard"],
  hop: [bare, "standard"],
  everything: [hopping, "everything"],
};
const rounds = times(ROUNDS, () => ({}));
for (const round of rounds) {
  for (const [label, variant] of Object.entries(variants)) round[label] = await microsPerRequest(...variant);
}

const lateness = [];
for (let batch = 0; batch < 10; batch++) {
  const calls = times(10, async () => {
    const script = upstream.script([503, 503, 200]);
    await (await fetch(`${hopping.url}/late/${script.id}`)).text();
    lateness.push(...gaps(script).map((gap) => gap - BACKOFF_MS));
  });
  await Promise.all(calls);
}
await Promise.all(envoys.map((envoy) => envoy.stop()));

const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.round(share * (values.length - 1))];
const median = (read) => quantile(rounds.map(read), 0.5);
const added = (label, base) => median((round) => round[label] - round[base]);
const row = (route, label, base, target = "") =>
  `| ${route} | ${median((round) => round[label]).toFixed(1)} | ${added(label, base).toFixed(1)} | ${target} |`;
const underAuthz = (label) =>
  `${(added("authz", "plain") / added(label, "plain")).toFixed(1)}x less than ext_authz (2x)`;
const OVER_HOP = "over the bare hop (at most 12)";
const late = [0, 0.5, 0.99, 1].map((share) => quantile(lateness, share).toFixed(1));

console.log(`
| Envoy, 2 workers, median of ${ROUNDS} rounds | CPU µs per request | Added µs | Against (target) |
|---|--:|--:|---|
${row("No filter", "plain", "plain")}
${row("An ext_authz hop", "authz", "plain")}
${row("Breaker and timeouts", "breaker", "plain", underAuthz("breaker"))}
${row("The same with bulkhead and rate limiter", "limits", "plain", underAuthz("limits"))}
${row("The internal hop with no filter", "hop", "plain")}
${row("Retry, breaker and timeouts", "standard", "hop", OVER_HOP)}
${row("All five parts", "everything", "hop", OVER_HOP)}

| ${lateness.length} retries, as the backend sees them | Earliest | Median | 99th percentile | Latest |
|---|--:|--:|--:|--:|
| Milliseconds after the backoff | ${late.join(" | ")} |`);
assert.ok(Math.min(...lateness) >= 0, "a retry came early");
