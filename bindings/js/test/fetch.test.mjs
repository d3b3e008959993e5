// The HTTP rules, through `policy.fetch` on real sockets.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { errorCode } from "tripline";
import { manualPolicy, rejectionOf } from "./manual.mjs";
import {
  brokenBody,
  endless,
  nextEvent,
  RETRY,
  refusedUrl,
  reset,
  STATUS_RULES,
  silence,
  until,
  upstream,
  windowOf,
} from "./support.mjs";

const TIMED = { ...RETRY, timeLimiter: { timeoutDuration: "1s" } };

test("a status decides the retries and the verdict, and the last response is handed over", async (t) => {
  for (const [status, attempts, window] of STATUS_RULES) {
    const { url, requests } = await upstream(t, status);
    const { policy } = manualPolicy(RETRY);
    const response = await policy.fetch(url);
    assert.deepEqual([response.status, requests.length, windowOf(policy)], [status, attempts, window]);
    if (response.body) assert.equal(await response.text(), `reply ${attempts}`);
  }
});

test("only a request that is safe to repeat is sent again", async (t) => {
  const key = { "Idempotency-Key": "1" };
  for (const [options, retry, attempts] of [
    ...["GET", "HEAD", "OPTIONS", "put", "DELETE"].map((method) => [{ method }, {}, 3]),
    [{ method: "POST" }, {}, 1],
    [{ method: "PATCH" }, {}, 1],
    [{ method: "POST" }, { retryMethods: ["POST"] }, 3],
    [{ method: "POST" }, { idempotent: true }, 3],
    [{ method: "POST", idempotent: true }, {}, 3],
    [{ method: "GET", idempotent: false }, {}, 1],
    [{ method: "POST", headers: key }, {}, 3],
    [{ method: "POST", headers: new Headers(key) }, {}, 3],
    [{ method: "POST", headers: { "Idempotency-Key": "" } }, {}, 1],
  ]) {
    const { url, requests } = await upstream(t, 503);
    await manualPolicy({ retry: { ...RETRY.retry, ...retry } }).policy.fetch(url, options);
    assert.equal(requests.length, attempts, JSON.stringify([options, retry]));
  }
});

test("a reset is retried, but not for a POST, which may have run", async (t) => {
  const { url, requests } = await upstream(t, reset);
  const { policy } = manualPolicy(RETRY);
  await assert.rejects(policy.fetch(url), { code: "SERVICE_UNAVAILABLE", attempts: 3 });
  const error = await rejectionOf(policy.fetch(url, { method: "POST" }));
  assert.deepEqual([error.attempts, error.mayHaveExecuted, error.cause.name], [1, true, "TypeError"]);
  assert.deepEqual([requests.length, windowOf(policy)], [4, [4, 4]]);
});

test("a request whose connection is refused has not executed, so even a POST is retried", async () => {
  for (const init of [{}, { method: "POST", body: "pay" }]) {
    const call = manualPolicy(RETRY).policy.fetch(await refusedUrl(), init);
    await assert.rejects(call, { code: "SERVICE_UNAVAILABLE", attempts: 3, mayHaveExecuted: false });
  }
});

test("a POST that is redirected to a refused connection is not", async (t) => {
  for (const status of [303, 307]) {
    const { url, requests } = await upstream(t, silence);
    const location = await refusedUrl();
    const call = manualPolicy(RETRY).policy.fetch(url, { method: "POST", body: "pay" });
    await until(() => requests.length === 1);
    requests[0].response.writeHead(status, { location }).end();
    await assert.rejects(call, { attempts: 1, mayHaveExecuted: true });
  }
});

test("without a retry part, the caller gets fetch's own error", async () => {
  const error = await rejectionOf(manualPolicy({ circuitBreaker: {} }).policy.fetch(await refusedUrl()));
  assert.deepEqual(
    [error.name, error.cause.code, errorCode(error)],
    ["TypeError", "ECONNREFUSED", "UNKNOWN"],
  );
});

test("the wait is the longer of the server's and the backoff", async (t) => {
  const date = "Sun, 06 Nov 1994 08:49:00 GMT";
  for (const [headers, wait] of [
    [{ "retry-after": "45" }, 45_000],
    [{ "retry-after": "0.25" }, 250],
    [{ "retry-after": "0" }, 100],
    [{ "retry-after": "soon" }, 100],
    [{ "retry-after": `${"0".repeat(1024)}5` }, 100],
    [{ "retry-after": "Sun, 06 Nov 1994 08:49:30 GMT", date }, 30_000],
    [{ "retry-after": "Sunday, 06-Nov-94 08:49:20 GMT", date }, 20_000],
    [{ "retry-after": "Sun, 06 Nov 1994 08:48:00 GMT", date }, 100],
    [{ "retry-after": "9", "retry-after-ms": "1500" }, 1500],
    [{ "x-ms-retry-after-ms": "700" }, 700],
  ]) {
    const { url } = await upstream(t, [429, headers], 200);
    const { policy, clock } = manualPolicy({ retry: { waitDuration: 100 } });
    const call = policy.fetch(url);
    assert.equal((await nextEvent(policy, "retry")).delayMs, wait, JSON.stringify(headers));
    await clock.advance(wait);
    assert.equal((await call).status, 200);
  }
});

test("a wait past maxRetryAfter or the deadline ends the call now", async (t) => {
  for (const [seconds, options] of [
    [61, {}],
    [1_900_000_000, {}],
    [5, { totalDuration: "4s" }],
  ]) {
    const { url } = await upstream(t, [503, { "retry-after": seconds }], 200);
    assert.equal(await (await manualPolicy(RETRY).policy.fetch(url, options)).text(), "reply 1");
  }
});

test("a 3xx is not retried, and keeps its header", async (t) => {
  const { url, requests } = await upstream(t, [307, { location: "/next", "retry-after": "5" }]);
  const response = await manualPolicy(RETRY).policy.fetch(url, { redirect: "manual" });
  assert.deepEqual([response.status, response.headers.get("retry-after"), requests.length], [307, "5", 1]);
});

test("a discarded response is released before the wait", async (t) => {
  const { url, requests } = await upstream(t, endless(503), 200);
  const { policy, clock } = manualPolicy({ retry: { waitDuration: "1s" } });
  const call = policy.fetch(url);
  await until(() => requests[0]?.isClosed);
  await clock.advance(1000);
  assert.equal(await (await call).text(), "reply 2");
});

test("a timeout closes the attempt's connection and frees its slot", async (t) => {
  const { url, requests } = await upstream(t, silence);
  const { policy, clock } = manualPolicy({ ...TIMED, bulkhead: { maxConcurrentCalls: 1 } });
  const failure = rejectionOf(policy.fetch(url));
  for (const count of [1, 2, 3]) {
    await until(() => requests.length === count);
    await clock.advance(1000);
  }
  assert.deepEqual([(await failure).code, windowOf(policy)], ["TIMEOUT", [3, 3]]);
  await until(() => requests.every(({ isClosed }) => isClosed));
});

test("with read, the timeout, the bulkhead and the retries cover the body", async (t) => {
  const { url, requests } = await upstream(t, brokenBody, [503, {}, "<html>"], endless(200), [
    200,
    {},
    "[1]",
  ]);
  const { policy, clock } = manualPolicy({
    ...TIMED,
    retry: { maxAttempts: 4, waitDuration: 0 },
    bulkhead: {},
  });
  const reads = [];
  const call = policy.fetch(url, { read: (response) => reads.push(requests.length) && response.json() });
  await until(() => reads.includes(3));
  assert.equal(policy.snapshot().concurrentCalls, 1);
  await clock.advance(1000);
  assert.deepEqual([await call, windowOf(policy)], [[1], [4, 3]]);
});

test("a connection that is refused inside read does not repeat a POST", async (t) => {
  const { url, requests } = await upstream(t, 200);
  const elsewhere = await refusedUrl();
  const call = manualPolicy(RETRY).policy.fetch(url, { method: "POST", read: () => fetch(elsewhere) });
  await assert.rejects(call, { mayHaveExecuted: true });
  assert.equal(requests.length, 1);
});

test("a fallback finds the last response, and does not run on a 404", async (t) => {
  const { url, requests } = await upstream(t, 404, 503, 503, 503, endless(501));
  const { policy } = manualPolicy(RETRY);
  const fallback = async (error) => [error.code, await error.response.text()];
  assert.equal((await policy.fetch(url, { fallback })).status, 404);
  assert.deepEqual(await policy.fetch(url, { fallback }), ["SERVICE_UNAVAILABLE", "reply 4"]);
  assert.equal(await policy.fetch(url, { fallback: (error) => error.response.status }), 501);
  await until(() => requests[4].isClosed);
});

test("a fallback may hand the response on inside what it returns or throws", async (t) => {
  const { url } = await upstream(t, [503, {}, "busy"]);
  const { policy } = manualPolicy({});
  const fallbacks = [
    (error) => error,
    ({ response }) => ({ response }),
    ({ response }) => ({ status: 502, body: response.body }),
    ({ response }) => Promise.reject(Object.assign(new Error("upstream"), { response })),
    (cause) => Promise.reject(new Error("upstream", { cause })),
  ];
  for (const fallback of fallbacks) {
    const given = await policy.fetch(url, { fallback }).catch((error) => error.cause ?? error);
    assert.equal(await (given.response ?? new Response(given.body)).text(), "busy");
  }
});

test("an open breaker sends nothing", async (t) => {
  const { url, requests } = await upstream(t, 500);
  const { policy } = manualPolicy({ circuitBreaker: { consecutiveFailures: 1 } });
  await policy.fetch(url);
  await assert.rejects(policy.fetch(url), { code: "CIRCUIT_BREAKER_OPEN", mayHaveExecuted: false });
  assert.equal(requests.length, 1);
});

test("a hedge that wins closes the first attempt", async (t) => {
  const { url, requests } = await upstream(t, silence, 200);
  const { policy, clock } = manualPolicy({ hedge: { delay: 100 } });
  const call = policy.fetch(url);
  await until(() => requests.length === 1);
  await clock.advance(100);
  assert.equal(await (await call).text(), "reply 2");
  await until(() => requests[0].isClosed);
});

test("a cancellation or a short deadline of the caller's is no failure, and is not retried", async (t) => {
  for (const reason of [new Error("left"), new DOMException("late", "TimeoutError")]) {
    const { url, requests } = await upstream(t, silence);
    const { policy } = manualPolicy(RETRY);
    const caller = new AbortController();
    const failure = rejectionOf(
      policy.fetch(new Request(url, { signal: caller.signal }), { fallback: () => 0 }),
    );
    await until(() => requests.length === 1);
    caller.abort(reason);
    assert.equal(await failure, reason);
    assert.deepEqual(windowOf(policy), [0, 0]);
    await until(() => requests[0].isClosed);
  }
});

test("the caller's signal still aborts the body, even after a collection", async (t) => {
  const { url, requests } = await upstream(t, endless(200));
  const { policy } = manualPolicy(TIMED);
  for (const send of [
    (signal) => policy.fetch(url, { signal }),
    (signal) => policy.fetch(new Request(url, { signal })),
  ]) {
    const caller = new AbortController();
    const failure = rejectionOf((await send(caller.signal)).text());
    let collections = 0;
    await until(() => gc() ?? ++collections === 3);
    caller.abort();
    assert.equal((await failure).name, "AbortError");
    await until(() => requests.at(-1).isClosed);
  }
});

test("one signal aborts every open body, be it handed over by read or the signal a polyfill", async (t) => {
  const { url } = await upstream(t, endless(200));
  const { policy } = manualPolicy(TIMED);
  const [native, polyfill] = [new AbortController(), new EventTarget()];
  for (const [signal, abort] of [
    [native.signal, () => native.abort()],
    [polyfill, () => polyfill.dispatchEvent(new Event("abort"))],
  ]) {
    const failures = [];
    for (const read of [undefined, (response) => response, undefined]) {
      failures.push(rejectionOf((await policy.fetch(url, { signal, read })).text()));
    }
    abort();
    for (const failure of failures) assert.equal((await failure).name, "AbortError");
  }
});

test("a signal that served one request is let go once the body is read or collected", async (t) => {
  const { url } = await upstream(t, 200);
  const { policy } = manualPolicy(TIMED);
  const { signal } = new AbortController();
  await policy.fetch(url, { signal, read: (response) => response.text() });
  assert.equal(getEventListeners(signal, "abort").length, 0);
  await policy.fetch(url, { signal }).then((response) => response.text());
  await until(() => gc() ?? getEventListeners(signal, "abort").length === 0);
});

test("a long-lived signal keeps no listener and no response", async (t) => {
  const { url } = await upstream(t, 503, 200);
  const { policy } = manualPolicy(TIMED);
  const { signal } = new AbortController();
  const bodies = [];
  const call = async () => {
    const response = await policy.fetch(url, { signal });
    bodies.push(new WeakRef(response.body));
    await response.text();
  };
  await Promise.all(Array.from({ length: 30 }, call));
  assert.equal(getEventListeners(signal, "abort").length, 0);
  await until(() => gc() ?? bodies.filter((body) => body.deref()).length < 5);
});

test("policy.fetch can stand in for the global fetch, and protects each request once", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  const { policy } = manualPolicy({ ...RETRY, bulkhead: { maxConcurrentCalls: 1 } });
  t.mock.method(globalThis, "fetch", (input, init) => policy.fetch(input, init));
  assert.equal(await (await fetch(url)).text(), "reply 2");
  assert.deepEqual([requests.length, windowOf(policy)], [2, [2, 1]]);
});
