// `tripline simulate --replay` on the logs that real nginx, Envoy and Fastify write.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import Fastify from "fastify";
import { emptyFolder, listen, provided } from "../runtimes/harness.mjs";

const LATENCY_MS = 40;
const folder = await emptyFolder();
const at = (name) => join(folder, name);
writeFileSync(at("policies.yml"), "policies.it.retry: { maxAttempts: 2, waitDuration: 0 }");

const statusOf = (url) => Number(url.split("/").at(-1));
async function startUpstream() {
  const url = await listen(async (request, response) => {
    await sleep(LATENCY_MS);
    response.writeHead(statusOf(request.url)).end();
  });
  return new URL(url);
}
const upstreams = { a: await startUpstream(), b: await startUpstream() };

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function until(isDone) {
  for (const deadline = Date.now() + 60_000; !(await isDone()); await sleep(20)) {
    assert.ok(Date.now() < deadline, "waited a minute");
  }
}

// The environment is empty, because nginx reads a variable called NGINX as a list of sockets.
function start(t, program, args) {
  const child = spawn(program, args, { env: {}, stdio: ["ignore", "ignore", "inherit"] });
  const exited = once(child, "exit");
  t.after(() => {
    child.kill();
    return exited;
  });
}

/** Ten calls to `a`, of which a GET and two POSTs fail, and five to `b`. The first waits for the server. */
async function sendCalls(port) {
  const send = (method, path) =>
    fetch(`http://127.0.0.1:${port}${path}`, { method, headers: { "user-agent": 'a "quoted" agent 1.500' } });
  await until(() => send("GET", "/a/200").catch(() => false));
  await send("GET", "/a/503");
  for (let count = 0; count < 2; count++) await send("POST", "/a/503");
  for (let count = 0; count < 6; count++) await send("GET", "/a/200");
  for (let count = 0; count < 5; count++) await send("GET", "/b/200");
}

async function replay(log, ...options) {
  await until(() => existsSync(at(log)) && readFileSync(at(log), "utf8").split("/b/200").length > 5);
  const args = ["simulate", at("policies.yml"), "--policy", "it", "--json", "--replay", at(log), ...options];
  const { status, stdout, stderr } = spawnSync(provided("TRIPLINE_CLI"), args, { encoding: "utf8" });
  assert.equal(status, 0, stderr);
  const { runs, warnings } = JSON.parse(stdout);
  return { ...runs[0].overall, retries: runs[1].overall.attempts - runs[1].overall.calls, warnings };
}

async function assertRead(log, upstream) {
  const { calls, failed, retries, latencyMs } = await replay(log);
  assert.deepEqual({ calls, failed, retries }, { calls: 15, failed: 3, retries: 1 }, log);
  assert.ok(latencyMs.p50 > LATENCY_MS - 5 && latencyMs.p50 < 1_400, `${log}: ${latencyMs.p50}ms`);
  if (upstream) assert.equal((await replay(log, "--upstream", upstream)).calls, 5, log);
}

test("nginx's logs", async (t) => {
  const port = await freePort();
  const combined = `$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent"`;
  const formats = {
    plain: `'${combined}'`,
    timed: `'${combined} $request_time $upstream_response_time $upstream_addr'`,
    keyed: `'${combined} rt=$request_time uct="$upstream_connect_time" urt="$upstream_response_time" ua="$upstream_addr"'`,
    ingress: `'${combined} $request_length $request_time [$proxy_host] [] $upstream_addr $upstream_response_length $upstream_response_time $upstream_status $request_id'`,
    json: `escape=json '{"time_iso8601":"$time_iso8601","request":"$request","status":"$status","request_time":"$request_time","upstream_addr":"$upstream_addr"}'`,
    csv: `'$msec,$request_method,$uri,$status,$request_time,$upstream_addr'`,
  };
  writeFileSync(at("nginx.csv"), "msec,request_method,uri,status,request_time,upstream_addr\n");
  const logs = Object.entries(formats).map(
    ([name, format]) => `log_format ${name} ${format}; access_log ${at(`nginx.${name}`)} ${name};`,
  );
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (kind) => `${kind}_temp_path ${at(kind)};`,
  );
  const locations = Object.entries(upstreams).map(
    ([name, url]) => `location /${name}/ { proxy_pass ${url.origin}; }`,
  );
  writeFileSync(
    at("nginx.conf"),
    `${process.getuid() === 0 ? "user root;" : ""} daemon off; master_process off; pid ${at("nginx.pid")}; events {}
     http { ${logs.join("\n")} ${temporary.join("\n")} server { listen 127.0.0.1:${port}; ${locations.join("\n")} } }`,
  );
  start(t, provided("NGINX"), ["-e", "stderr", "-c", at("nginx.conf")]);
  await sendCalls(port);

  for (const name of ["timed", "keyed", "ingress", "json", "csv"])
    await assertRead(`nginx.${name}`, upstreams.b.host);
  await assertRead("nginx.plain");
  assert.match((await replay("nginx.plain")).warnings[0], /assumed a latency .* 15 lines .*\$request_time/);
});

test("Envoy's logs", async (t) => {
  const port = await freePort();
  const typed = (type, config) => ({ "@type": `type.googleapis.com/envoy.extensions.${type}`, ...config });
  const socket = (port) => ({ socket_address: { address: "127.0.0.1", port_value: Number(port) } });
  const log = (name, log_format) => ({
    name: "envoy.access_loggers.file",
    typed_config: typed("access_loggers.file.v3.FileAccessLog", { path: at(name), log_format }),
  });
  const istio = `[%START_TIME%] "%REQ(:METHOD)% %REQ(:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% %RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%" %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" %UPSTREAM_CLUSTER% %UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% %REQUESTED_SERVER_NAME% %ROUTE_NAME%\n`;
  const json = {
    start_time: "%START_TIME%",
    method: "%REQ(:METHOD)%",
    path: "%REQ(:PATH)%",
    response_code: "%RESPONSE_CODE%",
    duration: "%DURATION%",
    upstream_cluster: "%UPSTREAM_CLUSTER%",
  };
  const routes = Object.keys(upstreams).map((name) => ({
    match: { prefix: `/${name}/` },
    route: { cluster: name },
  }));
  const manager = typed("filters.network.http_connection_manager.v3.HttpConnectionManager", {
    stat_prefix: "in",
    access_log: [
      log("envoy.log"),
      log("istio.log", { text_format_source: { inline_string: istio } }),
      log("envoy.jsonl", { json_format: json }),
    ],
    route_config: { virtual_hosts: [{ name: "all", domains: ["*"], routes }] },
    http_filters: [{ name: "router", typed_config: typed("filters.http.router.v3.Router") }],
  });
  const clusters = Object.entries(upstreams).map(([name, url]) => ({
    name,
    load_assignment: {
      cluster_name: name,
      endpoints: [{ lb_endpoints: [{ endpoint: { address: socket(url.port) } }] }],
    },
  }));
  const listener = {
    address: socket(port),
    filter_chains: [{ filters: [{ name: "http", typed_config: manager }] }],
  };
  writeFileSync(at("envoy.json"), JSON.stringify({ static_resources: { listeners: [listener], clusters } }));
  const options = "--disable-hot-restart --concurrency 1 --log-level error --file-flush-interval-msec 20";
  start(t, provided("ENVOY"), [...options.split(" "), "-c", at("envoy.json")]);
  await sendCalls(port);

  await assertRead("envoy.log", upstreams.b.host);
  await assertRead("istio.log", "b");
  await assertRead("envoy.jsonl", "b");
});

test("Fastify's log, in which pino writes two lines for each request", async () => {
  const lines = [];
  const app = Fastify({ logger: { stream: { write: (line) => lines.push(line) } } });
  app.all("/*", async (request, reply) => {
    await sleep(LATENCY_MS);
    return reply.code(statusOf(request.url)).send();
  });
  await app.listen({ host: "127.0.0.1", port: 0 });
  await sendCalls(app.server.address().port);
  await app.close();
  writeFileSync(at("pino.log"), lines.join(""));
  await assertRead("pino.log");
});
