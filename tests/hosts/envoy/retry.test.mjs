import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { assertWaits, closedAddress, eventually, listen, startProxy, times } from "./harness.mjs";

const MIB = 1 << 20;
const retry = { maxAttempts: 3, waitDuration: "20ms" };
const backends = { late: await closedAddress(), down: await closedAddress() };
const fallback = { status: 203, body: `popular \\\${items}`, headers: { "x-source": "fallback" } };
const proxy = await startProxy(
  {
    plain: { retry },
    late: { retry: { maxAttempts: 1000, waitDuration: "50ms" } },
    down: { retry },
    timed: { retry, timeLimiter: { timeoutDuration: "1s" } },
    deadline: { retry: { ...retry, maxAttempts: 100 }, timeLimiter: { totalDuration: "1s" } },
    patient: { retry: { waitDuration: "1s" }, bulkhead: { maxConcurrentCalls: 1 } },
    posts: { retry: { ...retry, retryMethods: ["POST"] } },
    keyed: { retry: { ...retry, trustIdempotencyKey: true } },
    covered: { retry, fallback },
    hedged: {
      retry,
      hedge: { delay: "1ms" },
      timeLimiter: { timeoutDuration: "1m", cancelRunningFuture: false },
    },
    forced: { retry, circuitBreaker: { initialState: "FORCED_OPEN" } },
    direct: { circuitBreaker: {} },
  },
  { backends },
);
after(proxy.finish);

test("a refused connection is retried, even for a POST", async () => {
  const call = proxy.call("late", [], { method: "POST", body: "order" });
  await proxy.untilLogged(/late: attempt 2 failed, retry in 50ms \(no connection\)/);
  const server = createServer(async (request, response) => response.end(`got ${await text(request)}`));
  await listen(server, Number(backends.late.split(":")[1]));
  assert.equal((await call).text, "got order");
});

test("giving up on a refused connection says that nothing ran", async () => {
  const response = await proxy.call("down", [], { method: "POST" });
  assert.equal(response.headers["content-type"], "application/problem+json");
  assert.deepEqual(JSON.parse(response.text), {
    title: "Service Unavailable",
    status: 503,
    code: "SERVICE_UNAVAILABLE",
    policy: "down",
    attempts: 3,
    mayHaveExecuted: false,
  });
});

test("a reset is retried", async () => {
  const response = await proxy.call("plain", ["reset", 200]);
  assert.equal(response.status, 200);
  assertWaits(response, [20]);
});

test("a timeout cancels the attempt and is retried", async () => {
  const response = await proxy.call("timed", ["hang", 200]);
  assert.deepEqual([response.status, response.seen.length], [200, 2]);
  await eventually(() => assert.ok(response.seen[0].isClosed));
});

test("the deadline ends a call that has attempts left", async () => {
  const response = await proxy.call("deadline", [503, "hang"]);
  assert.deepEqual([response.status, response.code], [504, "TIMEOUT"]);
});

test("a POST that may have reached the backend is sent once", async () => {
  const post = { method: "POST", body: "pay", headers: { "idempotency-key": "k" } };
  for (const [reply, status] of [
    [503, 503],
    ["reset", 503],
    ["hang", 504],
  ]) {
    const response = await proxy.call("timed", [reply, 200], post);
    assert.deepEqual([response.status, response.seen.length], [status, 1]);
    if (reply !== 503) assert.equal(JSON.parse(response.text).mayHaveExecuted, true);
  }
  for (const name of ["posts", "keyed"]) {
    const response = await proxy.call(name, [503, 200], post);
    assert.deepEqual(
      response.seen.map(({ body }) => String(body)),
      ["pay", "pay"],
    );
  }
  assert.equal((await proxy.call("keyed", [503, 200], { method: "POST" })).status, 503);
});

test("an Idempotency-Key that is empty or missing allows no second POST", async () => {
  for (const headers of [{ "idempotency-key": "" }, {}]) {
    const response = await proxy.call("keyed", [503, 200], { method: "POST", body: "pay", headers });
    assert.deepEqual([response.status, response.seen.length], [503, 1]);
  }
});

test("many calls retry at once, each with its own count", async () => {
  const responses = await Promise.all(times(100, () => proxy.call("plain", [503, 502, 200])));
  for (const response of responses) assertWaits(response, [20, 20]);
});

test("a response streams after a retry, past the timeout, with its trailers and repeated headers", async () => {
  const headers = { "set-cookie": ["a=1", "b=2"], "x-twice": ["1", "2"], trailer: "x-sum" };
  const call = proxy.call("timed", [503, (response) => response.writeHead(200, headers).write("first ")]);
  await once(call.outgoing, "response");
  await sleep(1_100);
  call.seen[1].response.addTrailers({ "x-sum": "42" });
  call.seen[1].response.end("last");
  const response = await call;
  assert.deepEqual([response.text, response.trailers["x-sum"]], ["first last", "42"]);
  assert.deepEqual(response.headers["set-cookie"], ["a=1", "b=2"]);
  assert.equal(response.rawHeaders.filter((name) => name === "x-twice").length, 2);
});

test("50 MB arrive intact after a retry", async () => {
  const bytes = randomBytes(50 * MIB);
  const response = await proxy.call("plain", [503, (reply) => reply.end(bytes)]);
  assert.ok(response.bytes.equals(bytes));
});

for (const headers of [{}, { "transfer-encoding": "chunked" }]) {
  const kind = headers["transfer-encoding"] ?? "sized";

  test(`a ${kind} body of 1 MiB is replayed`, async () => {
    const body = randomBytes(MIB);
    const response = await proxy.call("plain", [503, 503, 200], { method: "PUT", headers, body });
    assert.deepEqual(
      response.seen.map((attempt) => attempt.body.equals(body)),
      [true, true, true],
    );
  });

  test(`a larger ${kind} body is sent once, with the reason logged and the fallback served`, async () => {
    const response = await proxy.call("covered", [503, 200], {
      method: "PUT",
      headers,
      body: randomBytes(MIB + 1),
    });
    assert.deepEqual([response.status, response.seen.length], [203, 1]);
    await proxy.untilLogged(/covered: gave up after 1 attempt: the request's body cannot be replayed/);
  });
}

test("a body that is still on its way is replayed whole, and a refusal overtakes it", async () => {
  const halting = {
    method: "PUT",
    headers: { "content-length": 4 },
    body: (outgoing) => outgoing.write("ha"),
  };
  const call = proxy.call("plain", ["hang", 200], halting);
  await call.arrived();
  call.seen[0].response.writeHead(503).end();
  await call.arrived(2);
  call.outgoing.end("lf");
  assert.equal(String((await call).seen[1].body), "half");

  assert.equal((await proxy.call("forced", [], halting)).code, "CIRCUIT_BREAKER_OPEN");
});

test("the fallback stands in for a failure, and not for a 404", async () => {
  for (const reply of [503, "reset", (response) => response.writeHead(503).write("never ends")]) {
    const { status, text, headers, code } = await proxy.call("covered", [reply, reply, reply]);
    assert.deepEqual([status, text, code], [203, `popular \${items}`, "SERVICE_UNAVAILABLE"]);
    assert.deepEqual(
      [headers["x-source"], headers["content-type"]],
      ["fallback", "text/plain; charset=utf-8"],
    );
  }
  assert.equal((await proxy.call("covered", [404])).status, 404);
  await proxy.untilStat("tripline_fallbacks_total", { name: "covered", kind: "successful" }, 5);
});

test("a client that leaves during a backoff causes no further attempt", async () => {
  const call = proxy.call("patient", [{ status: 503, headers: { "retry-after": "2" } }, 200]);
  await proxy.untilLogged(/patient: attempt 1 failed/);
  call.abort();
  await sleep(2_300);
  assert.equal(call.seen.length, 1);
  await proxy.untilFree("patient", 1);
});

test("the log names the settings that have no effect here", async () => {
  const response = await proxy.call("hedged", [(reply) => setTimeout(() => reply.end(), 100)]);
  assert.deepEqual([response.status, response.seen.length], [200, 1]);
  await proxy.untilLogged(/hedged: hedge is ignored/);
  await proxy.untilLogged(/hedged: timeLimiter.cancelRunningFuture: false is ignored/);
});

const internal = (headers) =>
  Object.keys(headers).filter((name) =>
    /^x-(tripline-(retry|wait)|envoy-(retr|max-retries|ratelimited))/.test(name),
  );

test("a client's headers neither cause nor suppress a retry", async () => {
  const headers = {
    "x-request-id": "mine",
    "x-envoy-retry-on": "5xx",
    "x-envoy-max-retries": "0",
    "x-envoy-upstream-rq-timeout-ms": "1",
    "x-envoy-upstream-rq-per-try-timeout-ms": "1",
    "content-type": "application/grpc",
  };
  for (const response of await Promise.all(
    times(10, () => proxy.call("plain", [503, 503, 200], { headers })),
  )) {
    assertWaits(response, [20, 20]);
    assert.deepEqual(
      response.seen.flatMap((attempt) => internal(attempt.headers)),
      [],
    );
  }
  const eager = { ...headers, "x-envoy-max-retries": "5" };
  for (const name of ["plain", "direct"]) {
    const response = await proxy.call(name, [503, 200], { method: "POST", headers: eager });
    assert.deepEqual([response.status, response.seen.length, internal(response.headers)], [503, 1, []]);
  }
});

test("a backend's headers neither cause nor suppress a retry", async () => {
  const marked = await proxy.call("plain", [{ status: 200, headers: { "x-tripline-retry": ["1", "1"] } }]);
  assert.deepEqual([marked.status, marked.seen.length], [200, 1]);
  const headers = { "x-envoy-ratelimited": "true", "x-envoy-overloaded": "true" };
  assert.equal((await proxy.call("plain", [{ status: 503, headers }, 200])).status, 200);
});

test("messages with as many headers as Envoy takes are retried", async () => {
  const many = (count) => Object.fromEntries(times(count, (index) => [`x-${index}`, "1"]));
  const replies = [503, 200].map((status) => ({ status, headers: many(96) }));
  assert.equal((await proxy.call("plain", replies, { headers: many(94) })).status, 200);
});

test("the backend learns the client's address, which the client cannot forge", async () => {
  for (const name of ["plain", "direct"]) {
    const headers = { "x-forwarded-for": "203.0.113.9", "x-envoy-external-address": "203.0.113.9" };
    const [attempt] = (await proxy.call(name, [200], { headers })).seen;
    assert.equal(attempt.headers["x-envoy-external-address"], "127.0.0.1");
    // For a client on loopback, Envoy appends an address of its own machine.
    assert.equal(attempt.headers["x-forwarded-for"].split(",").length, 2);
  }
});

test("bytes that are not UTF-8 pass in both directions", async () => {
  const junk = "\xff\xfe\x80";
  const headers = Object.fromEntries(
    ["content-type", "idempotency-key", "grpc-timeout", "retry-after", "date", "x-junk"].map((name) => [
      name,
      junk,
    ]),
  );
  const reply = (status) => (response) => response.writeHead(status, headers).end(Buffer.from("body"));
  const response = await proxy.call("keyed", [reply(503), reply(200)], { headers });
  assert.deepEqual(
    [response.status, response.headers["x-junk"], response.seen[1].headers["x-junk"]],
    [200, junk, junk],
  );
});

test("of repeated Retry-After headers the longest counts", async () => {
  const response = await proxy.call("plain", [{ status: 503, headers: { "retry-after": ["0", "1"] } }, 200]);
  assertWaits(response, [1_000]);
});
