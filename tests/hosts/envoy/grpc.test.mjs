import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, constants, createServer } from "node:http2";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { closedAddress, listen, startProxy } from "./harness.mjs";

const GRPC = { "content-type": "application/grpc" };
const MESSAGE = Buffer.from([0, 0, 0, 0, 2, 8, 1]);

let replies = [];
const server = createServer().on("stream", (stream) => {
  stream.on("error", () => {}).resume();
  stream.on("end", () => replies.shift()(stream));
});
const headersOnly = (status, headers) => (stream) =>
  stream.respond({ ...GRPC, "grpc-status": status, ...headers }, { endStream: true });
const withMessage =
  (status, delayMs = 0, headers = {}) =>
  async (stream) => {
    stream.respond({ ...GRPC, ...headers }, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": status }));
    await sleep(delayMs);
    stream.end(MESSAGE);
  };

const retry = { maxAttempts: 3, waitDuration: "5ms" };
const touchy = { slidingWindowSize: 2, waitDurationInOpenState: "1h" };
const policies = {
  retried: { retry, circuitBreaker: {} },
  posts: { retry: { ...retry, retryMethods: ["POST"] } },
  judged: {
    circuitBreaker: { consecutiveFailures: 2, waitDurationInOpenState: "1h" },
    fallback: { body: "text" },
  },
  limited: { retry, rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: "1h", timeoutDuration: 0 } },
  timed: { timeLimiter: { timeoutDuration: "1s" }, circuitBreaker: { slowCallDurationThreshold: "900ms" } },
  direct: { circuitBreaker: {} },
  left: { retry, circuitBreaker: {} },
  down: { retry },
  hung: { circuitBreaker: touchy, timeLimiter: { timeoutDuration: "1m" } },
  hasty: { circuitBreaker: touchy, timeLimiter: { timeoutDuration: "1m" } },
  probed: {
    circuitBreaker: { ...touchy, waitDurationInOpenState: "10ms", permittedNumberOfCallsInHalfOpenState: 1 },
  },
};
const address = `grpc://${await listen(server)}`;
const backends = Object.fromEntries(Object.keys(policies).map((name) => [name, address]));
const proxy = await startProxy(policies, {
  backends: { ...backends, down: `grpc://${await closedAddress()}` },
});
const session = connect(proxy.url);
after(() => {
  session.destroy();
  return proxy.finish();
});

/** Gives the headers and trailers as one object. Every reply must be used. */
async function call(name, script, headers) {
  replies = script;
  const stream = session.request({
    ":method": "POST",
    ":path": `/${name}/Get`,
    te: "trailers",
    ...GRPC,
    ...headers,
  });
  const [fields, chunks] = [{}, []];
  for (const event of ["response", "trailers"]) stream.on(event, (more) => Object.assign(fields, more));
  stream.on("data", (chunk) => chunks.push(chunk)).end(MESSAGE);
  await once(stream, "close").catch(Boolean);
  if (!headers) assert.equal(replies.length, 0);
  assert.equal(fields[":status"], 200);
  return { ...fields, body: Buffer.concat(chunks), status: fields["grpc-status"] };
}

test("a call is a POST, so it is not sent again by default", async () => {
  assert.equal((await call("retried", [headersOnly(14)])).status, "14");
});

test("with retryMethods, UNAVAILABLE is retried and the message and trailers arrive", async () => {
  const { status, body } = await call("posts", [headersOnly(14), withMessage(0)]);
  assert.deepEqual([status, body], ["0", MESSAGE]);
  assert.equal((await call("posts", [headersOnly(5)])).status, "5");
  assert.equal((await call("posts", [withMessage(14)])).status, "14", "a message was delivered already");
});

test("a response that declares its length keeps its status", async () => {
  const { status, body } = await call("posts", [withMessage(0, 0, { "content-length": MESSAGE.length })]);
  assert.deepEqual([status, body], ["0", MESSAGE]);
});

test("the status in the trailers is judged, and a refusal is UNAVAILABLE", async () => {
  for (const status of [0, 13, 5, 13, 14])
    assert.equal((await call("judged", [withMessage(status)])).status, `${status}`);
  const refused = await call("judged", []);
  assert.deepEqual(
    [refused.status, refused["x-tripline-error"], refused.body.length],
    ["14", "CIRCUIT_BREAKER_OPEN", 0],
  );
  assert.equal(refused["content-type"], "application/grpc");
  assert.equal(refused["grpc-message"], "the circuit breaker is open");
  assert.ok(Number(refused["grpc-retry-pushback-ms"]) > 0);
});

test("a stream that breaks before its status is a failure", async () => {
  const breaking = (stream) => {
    stream.respond(GRPC, { waitForTrailers: true });
    stream.write(MESSAGE, () => setTimeout(() => stream.close(constants.NGHTTP2_INTERNAL_ERROR), 100));
  };
  replies = [breaking];
  const stream = session.request({ ":method": "POST", ":path": "/retried/Get", ...GRPC });
  stream
    .on("error", () => {})
    .resume()
    .end(MESSAGE);
  await proxy.untilJudged("retried", "failed", 2);
});

test("a stream that its client cancels is no failure", async () => {
  for (const name of ["left", "direct"]) {
    replies = [(stream) => stream.respond(GRPC)];
    const stream = session.request({ ":method": "POST", ":path": `/${name}/Get`, ...GRPC });
    await once(stream.end(MESSAGE), "response");
    stream.close(constants.NGHTTP2_CANCEL);
    await proxy.untilJudged(name, "successful", 1);
  }
});

test("the rate limit is RESOURCE_EXHAUSTED", async () => {
  await call("limited", [withMessage(0)]);
  assert.equal((await call("limited", [])).status, "8");
});

test("a timeout is DEADLINE_EXCEEDED, but an answered stream is neither cut nor slow", async () => {
  assert.equal((await call("timed", [withMessage(0, 1_500)])).status, "0");
  await proxy.untilJudged("timed", "successful", 1);
  assert.equal(await proxy.stat("resilience4j_circuitbreaker_slow_calls", { name: "timed" }), 0);
  assert.equal((await call("timed", [() => {}])).status, "4");
});

test("a refused connection is retried, then UNAVAILABLE", async () => {
  const response = await call("down", []);
  assert.deepEqual([response.status, response["grpc-message"]], ["14", "gave up after 3 attempts"]);
});

test("a call that ends with its headers is judged by its status too", async () => {
  const { headers } = await proxy.call("down", [], { headers: GRPC });
  assert.deepEqual([headers["grpc-status"], headers["grpc-message"]], ["14", "gave up after 3 attempts"]);
});

test("a hung backend opens the breaker when the clients' deadline comes first", async () => {
  for (let turn = 0; turn < 2; turn++) {
    assert.equal((await call("hung", [() => {}], { "grpc-timeout": "700m" })).status, "4");
  }
  assert.equal((await call("hung", [])).status, "14");
});

test("short deadlines and unknown methods are not the backend's failures", async () => {
  const reportsDeadline = (stream) => setTimeout(() => stream.closed || headersOnly(4)(stream), 25);
  for (let turn = 0; turn < 3; turn++) {
    assert.equal((await call("hasty", [reportsDeadline], { "grpc-timeout": "40m" })).status, "4");
  }
  await sleep(100);
  for (let turn = 0; turn < 3; turn++) assert.equal((await call("hasty", [headersOnly(12)])).status, "12");
  await proxy.untilJudged("hasty", "successful", 3);
  await proxy.untilJudged("hasty", "failed", 0);
});

test("grpc-retry-pushback-ms is waited for, and a negative one forbids a retry", async () => {
  const start = performance.now();
  const pushback = (ms) => headersOnly(14, { "grpc-retry-pushback-ms": ms });
  assert.equal((await call("posts", [pushback("800"), withMessage(0)])).status, "0");
  assert.ok(performance.now() - start >= 800);
  assert.equal((await call("posts", [pushback("-1")])).status, "14");
});

test("a stream that stays open settles its probe at the headers", async () => {
  for (let turn = 0; turn < 2; turn++) await call("probed", [headersOnly(14)]);
  await sleep(20);
  replies = [(stream) => stream.respond(GRPC)];
  const stream = session.request({ ":method": "POST", ":path": "/probed/Watch", ...GRPC });
  await once(stream.end(MESSAGE), "response");
  await proxy.untilState("probed", "CLOSED");
  stream.close(constants.NGHTTP2_CANCEL);
});
