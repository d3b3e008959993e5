// examples/envoy/edge, a config that somebody already has, with and without the lines that add tripline.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHmac, randomBytes } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { request } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { launch, locate } from "../../../examples/envoy/envoy.mjs";
import {
  clusterOf,
  eventually,
  listen,
  scratch,
  socketAddress,
  startUpstream,
  tally,
  typed,
} from "./harness.mjs";

const read = (path) => readFileSync(new URL(`../../../${path}`, import.meta.url), "utf8");
const listeners = read("examples/envoy/edge/listeners.yaml");
const isAdded = (line) => line.endsWith("# +");

const secret = randomBytes(32);
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
const claims = `${encode({ alg: "HS256" })}.${encode({ sub: "ada" })}`;
const token = `${claims}.${createHmac("sha256", secret).update(claims).digest("base64url")}`;

const upstream = await startUpstream();
const mirrored = [];
const mirror = await listen(
  createServer((incoming, response) => {
    mirrored.push(incoming.url);
    response.end();
  }),
);

async function start(lines) {
  const folder = mkdtempSync(join(scratch, "edge-"));
  const write = (name, content) =>
    writeFileSync(join(folder, name), content.replaceAll("/etc/envoy", folder));
  const subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
  const certify = `req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 ${subject}`;
  execFileSync("openssl", certify.split(" "), { cwd: folder, stdio: "pipe" });
  copyFileSync(locate("TRIPLINE_FILTER"), join(folder, "tripline.wasm"));
  write(
    "jwks.json",
    JSON.stringify({ keys: [{ kty: "oct", alg: "HS256", k: secret.toString("base64url") }] }),
  );
  write("listeners.yaml", lines.join("\n").replace("8443", "0"));
  write("routes.yaml", read("examples/envoy/edge/routes.yaml"));
  const clusters = Object.entries({ stable: upstream.address, canary: upstream.address, mirror });
  const resources = clusters.map(([name, address]) =>
    typed("envoy.config.cluster.v3.Cluster", clusterOf(name, [address])),
  );
  write("clusters.json", JSON.stringify({ resources }));

  const source = (name) => ({ path_config_source: { path: join(folder, name) } });
  const bootstrap = {
    node: { id: "test", cluster: "test" },
    admin: { address: socketAddress("127.0.0.1:0") },
    dynamic_resources: { lds_config: source("listeners.yaml"), cds_config: source("clusters.json") },
  };
  const envoy = await launch(bootstrap, { flags: ["--file-flush-interval-msec", "10"] });
  after(envoy.stop);

  /** All that the client, the backend and the access log saw of one request. */
  return async (replies, { method, body, authorization = `Bearer ${token}` } = {}) => {
    const { id, seen } = upstream.script(replies);
    const path = `/flights/${id}`;
    const headers = {
      authorization,
      origin: "https://shop.example",
      "x-user": "mallory",
      host: "shop.example",
    };
    const options = {
      method,
      headers,
      agent: false,
      servername: "",
      ca: readFileSync(join(folder, "cert.pem")),
    };
    const outgoing = request(envoy.url.replace("http", "https") + path, {
      ...options,
      checkServerIdentity() {},
    });
    const [incoming] = await once(outgoing.end(body), "response");
    const content = await text(incoming);
    const logged = await eventually(() => {
      const entries = readFileSync(join(folder, "access.log"), "utf8").trim().split("\n").map(JSON.parse);
      return entries.find((entry) => entry.path === path) ?? assert.fail("it is not logged yet");
    });
    return { path, status: incoming.statusCode, headers: incoming.headers, content, seen, logged };
  };
}

const before = await start(listeners.split("\n").filter((line) => !isAdded(line)));
const call = await start(listeners.split("\n"));

const without = (names, object) =>
  Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));

/** What must be the same with and without tripline. */
function essentials({ status, headers, content, seen, logged }) {
  const attempt = seen.at(-1);
  return {
    status,
    content,
    headers: without(["date", "x-envoy-upstream-service-time"], headers),
    // The router tells the backend how long a try has, which the policy now decides.
    sent: attempt && without(["x-request-id", "x-envoy-expected-rq-timeout-ms"], attempt.headers),
    body: attempt && String(attempt.body),
    logged: without(["path", "cluster", "tripline"], logged),
  };
}

test("it takes ten lines, which the manual shows", () => {
  const added = listeners.split("\n").filter(isAdded);
  assert.equal(added.length, 10);
  const manual = read("docs/envoy.md") + read("docs/envoy-setup.md");
  for (const line of added) assert.ok(manual.includes(line.replace("# +", "").trim()), line);
});

test("a request that is retried looks as it did without tripline, to the client, the backend and the log", async () => {
  for (const options of [{}, { method: "PUT", body: "seat 3A" }]) {
    const expected = essentials(await before([200], options));
    assert.equal(expected.sent["x-user"], "ada");
    assert.deepEqual(essentials(await call([200], options)), expected);
    const retried = await call([503, "reset", 200], options);
    assert.deepEqual(essentials(retried), expected);
    assert.equal(retried.logged.tripline, "policy=flights attempts=3 state=CLOSED action=retried");
    await eventually(() => assert.equal(mirrored.filter((path) => path === retried.path).length, 1));
  }
});

test("a POST is sent once, and a request that another filter refuses never meets the policy", async () => {
  const post = { method: "POST", body: "pay" };
  assert.deepEqual(essentials(await call([503, 200], post)), essentials(await before([503], post)));
  const refused = await call([200], { authorization: "Bearer forged" });
  assert.deepEqual([refused.status, refused.seen.length, refused.logged.tripline ?? null], [401, 0, null]);
});

test("the weights still split the traffic", async () => {
  const clusters = [];
  for (let turn = 0; turn < 30; turn++) clusters.push((await call([200])).logged.cluster);
  assert.deepEqual(Object.keys(tally(clusters)).sort(), ["canary", "stable"]);
});

test("the filter's own answers get the CORS headers, and the log says what it did", async () => {
  const post = { method: "POST", body: "pay" };
  const reset = await call(["reset"], post);
  assert.deepEqual(
    [JSON.parse(reset.content).code, reset.headers["access-control-allow-origin"], reset.logged.tripline],
    ["SERVICE_UNAVAILABLE", "https://shop.example", "policy=flights attempts=1 state=CLOSED action=gave_up"],
  );
  const refused = await eventually(async () => {
    const response = await call([503], post);
    assert.equal(response.headers["x-tripline-error"], "CIRCUIT_BREAKER_OPEN");
    return response;
  });
  assert.equal(refused.headers["access-control-allow-origin"], "https://shop.example");
  assert.equal(refused.logged.tripline, "policy=flights attempts=0 state=OPEN action=refused");
});
