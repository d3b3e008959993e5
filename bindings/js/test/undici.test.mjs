// The interceptor on real sockets.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { test } from "node:test";
import { errorCode, httpReply, Registry } from "tripline";
import { interceptor } from "tripline/undici";
import { manualPolicy, rejectionOf, track } from "./manual.mjs";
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
import { agentWith, guarded, undici } from "./undici.mjs";

const FRAGILE = { circuitBreaker: { consecutiveFailures: 1 } };

test("a status decides the retries and the verdict, and the last response is handed over", async (t) => {
  for (const [status, attempts, window] of STATUS_RULES) {
    const { url, requests } = await upstream(t, status);
    const { policy, request } = guarded(t, RETRY);
    assert.deepEqual(await request(url), [status, [204, 304].includes(status) ? "" : `reply ${attempts}`]);
    assert.deepEqual([requests.length, windowOf(policy)], [attempts, window]);
  }
});

test("one line protects the global fetch, whose small bodies are sent again", async (t) => {
  const previous = undici.getGlobalDispatcher();
  t.after(() => undici.setGlobalDispatcher(previous));
  const { url, requests } = await upstream(t, reset, 503, [200, { "set-cookie": ["a=1", "b=2"] }]);
  const { dispatcher, policy } = guarded(t, RETRY);
  undici.setGlobalDispatcher(dispatcher);
  const response = await fetch(url, { method: "PUT", body: "order" });
  assert.deepEqual([await response.text(), response.headers.getSetCookie()], ["reply 3", ["a=1", "b=2"]]);
  assert.deepEqual(
    requests.map(({ body }) => body),
    ["order", "order", "order"],
  );
  policy.transitionTo("FORCED_OPEN");
  assert.equal(errorCode(await rejectionOf(fetch(url))), "CIRCUIT_BREAKER_OPEN");
});

test("each origin has its own policy", async (t) => {
  const [sick, well] = [await upstream(t, 500), await upstream(t, 200)];
  const { request, dispatcher } = agentWith(t, interceptor(FRAGILE));
  await request(sick.url);
  for (const origin of [sick.url, `${sick.url}/`, new URL(sick.url)]) {
    await assert.rejects(dispatcher.request({ origin, path: "/", method: "GET" }), {
      code: "CIRCUIT_BREAKER_OPEN",
      policy: sick.url,
    });
  }
  assert.deepEqual(await request(well.url), [200, "reply 1"]);
});

test("pools that share an interceptor do not share a policy", async (t) => {
  const shared = interceptor(FRAGILE);
  for (const { url } of [await upstream(t, 500), await upstream(t, 500)]) {
    const pool = new undici.Pool(url).compose(shared);
    t.after(() => pool.destroy());
    assert.equal(await (await pool.request({ path: "/", method: "GET" })).body.text(), "reply 1");
    await assert.rejects(pool.request({ path: "/", method: "GET" }), { code: "CIRCUIT_BREAKER_OPEN" });
  }
});

test("each key has its own policy in a registry, which bounds them", async (t) => {
  const { url } = await upstream(t, 500, 200);
  const registry = new Registry({ policies: { api: FRAGILE } }, { maxKeys: 4 });
  const { request } = agentWith(
    t,
    interceptor(registry, { name: "api", key: ({ headers }) => headers.tenant }),
  );
  await request(url, { headers: { Tenant: "a" } });
  for (let tenant = 0; tenant < 20; tenant++)
    assert.equal((await request(url, { headers: { tenant } }))[0], 200);
  for (const headers of [["TENANT", "a"], new Map([["tenant", "a"]]).entries()]) {
    await assert.rejects(request(url, { headers }), { code: "CIRCUIT_BREAKER_OPEN", policy: "api" });
  }
  assert.equal((await request(url))[0], 200);
  assert.equal(registry.get("api", "a").state, "OPEN");
  assert.ok([...registry.live()].length <= 5);
});

test("wrong arguments are named", async (t) => {
  assert.throws(() => interceptor({ retry: { maxAttempt: 3 } }), /maxAttempts/);
  assert.throws(() => interceptor("standard"), /must be settings, a Policy or a Registry/);
  assert.throws(() => interceptor({}, { key: "tenant" }), /key must be a function/);
  assert.throws(
    () => interceptor(manualPolicy({}).policy, { key: () => "a" }),
    /key has no effect with a Policy/,
  );
  const { url } = await upstream(t, 200);
  await assert.rejects(
    agentWith(t, interceptor({}, { key: () => ({}) })).request(url),
    /key must be a string/,
  );
});

test("a POST is sent again only if it never left, or its key is trusted", async (t) => {
  const post = { method: "POST", body: "pay", headers: { "Idempotency-Key": "7" } };
  for (const [trustIdempotencyKey, options, attempts] of [
    [false, post, 1],
    [true, post, 3],
    [true, { method: "POST" }, 1],
    [false, { ...post, idempotent: true }, 3],
  ]) {
    const { url, requests } = await upstream(t, 503);
    await guarded(t, { retry: { ...RETRY.retry, trustIdempotencyKey } }).request(url, options);
    assert.equal(requests.length, attempts);
  }
  await assert.rejects(guarded(t, RETRY).request(await refusedUrl(), post), {
    attempts: 3,
    mayHaveExecuted: false,
  });
});

test("a POST that is redirected further in to a refused connection is sent once", async (t) => {
  const { url, requests } = await upstream(t, silence);
  const location = await refusedUrl();
  const { request } = agentWith(t, undici.interceptors.redirect({ maxRedirections: 1 }), interceptor(RETRY));
  const call = request(url, { method: "POST", body: "pay" });
  await until(() => requests.length === 1);
  requests[0].response.writeHead(307, { location }).end();
  await assert.rejects(call, { attempts: 1, mayHaveExecuted: true });
});

test("a stream is sent again only if it declares a small length", async (t) => {
  for (const [length, isDeclared, attempts] of [
    [200_000, true, 3],
    [10, false, 1],
    [1024 * 1024 + 2, true, 1],
  ]) {
    const { url, requests } = await upstream(t, 503);
    const halves = ["a", "b"].map((letter) => letter.repeat(length / 2));
    const headers = isDeclared ? { "content-length": length } : {};
    await guarded(t, RETRY).request(url, { method: "PUT", headers, body: Readable.from(halves) });
    assert.deepEqual(
      requests.map(({ body }) => body === halves.join("")),
      Array(attempts).fill(true),
    );
  }
});

test("a malformed request or a broken upload is not the upstream's fault", async (t) => {
  const { url, server } = await upstream(t, 200);
  const { request, policy } = guarded(t, RETRY);
  await assert.rejects(request(url, { headers: { "bad name": "a" } }), { code: "UND_ERR_INVALID_ARG" });
  const body = new PassThrough();
  body.write("start");
  server.once("request", () => body.destroy(new Error("the client left")));
  await assert.rejects(request(url, { method: "PUT", body }), { message: "the client left" });
  assert.deepEqual(windowOf(policy), [0, 0]);
});

test("an upload that the upstream cuts short is closed, and is a failure", async (t) => {
  const { url, server } = await upstream(t, 200);
  server.on("request", (_, response) => reset(response));
  const { request, policy } = guarded(t, RETRY);
  const body = new PassThrough();
  body.write("start");
  await assert.rejects(request(url, { method: "PUT", body }), { attempts: 1 });
  assert.deepEqual([windowOf(policy), body.destroyed], [[1, 1], true]);
});

test("Retry-After is waited out, and the discarded response is released first", async (t) => {
  const { url, requests } = await upstream(
    t,
    (response) => response.writeHead(429, { "retry-after": 3 }).write("a"),
    200,
  );
  const { request, policy, clock } = guarded(t, RETRY);
  const call = request(url);
  assert.equal((await nextEvent(policy, "retry")).delayMs, 3000);
  await until(() => requests[0].isClosed);
  await clock.advance(3000);
  assert.deepEqual(await call, [200, "reply 2"]);
});

test("failAfterMaxAttempts releases the last response", async (t) => {
  const { url, requests } = await upstream(t, endless(503));
  const { request } = guarded(t, { retry: { ...RETRY.retry, failAfterMaxAttempts: true } });
  await assert.rejects(request(url), { code: "SERVICE_UNAVAILABLE" });
  await until(() => requests.every(({ isClosed }) => isClosed));
});

test("a response streams with backpressure, in order, with its trailers", async (t) => {
  const chunks = Array.from({ length: 512 }, (_, index) => Buffer.alloc(64 * 1024, index));
  const source = Readable.from(chunks);
  const { url } = await upstream(t, 503, (response) => {
    response.writeEarlyHints({ link: "</a>; rel=preload" });
    response.addTrailers({ digest: "7" });
    source.pipe(response);
  });
  const hints = [];
  const { dispatcher } = guarded(t, RETRY);
  const { body, trailers } = await undici.request(url, {
    dispatcher,
    onInfo: (info) => hints.push(info.statusCode),
  });
  let turns = 0;
  await until(() => ++turns === 50);
  assert.ok(body.readableLength < 1e6 && !source.readableEnded);
  assert.ok(Buffer.from(await body.arrayBuffer()).equals(Buffer.concat(chunks)));
  assert.deepEqual([hints, trailers.digest], [[103], "7"]);
});

test("a body that breaks is an error, and its bytes are not repeated", async (t) => {
  const { url, requests } = await upstream(t, brokenBody, 200);
  await assert.rejects(guarded(t, RETRY).request(url), { code: "UND_ERR_SOCKET" });
  assert.equal(requests.length, 1);
});

test("a redirect is followed no sooner than its Retry-After", async (t) => {
  const redirect = undici.interceptors.redirect({ maxRedirections: 1 });
  for (const [status, outer] of [
    [302, []],
    [302, [redirect]],
    [300, [redirect]],
  ]) {
    const { url, requests } = await upstream(
      t,
      [status, { location: "/next", "retry-after": 2 }, "a".repeat(200_000)],
      200,
    );
    const { dispatcher, request, policy, clock } = guarded(t, RETRY, ...outer);
    const call = outer.length
      ? request(url).then(([, text]) => text)
      : undici.fetch(url, { dispatcher }).then((it) => it.text());
    await nextEvent(policy, "success");
    await clock.advance(1999);
    assert.deepEqual([requests.length, policy.snapshot().concurrentCalls], [1, 0]);
    await clock.advance(1);
    assert.deepEqual([await call, requests[1].path], ["reply 2", "/next"]);
  }
});

test("a redirect that asks for too long a wait ends the call", async (t) => {
  for (const [seconds, settings] of [
    [61, {}],
    [5, { retry: { maxRetryAfter: "4s" } }],
    [5, { timeLimiter: { totalDuration: "4s" } }],
  ]) {
    const { url } = await upstream(t, [302, { location: "/next", "retry-after": seconds }]);
    await assert.rejects(guarded(t, settings).request(url), {
      code: "SERVICE_UNAVAILABLE",
      retryAfterMs: seconds * 1000,
    });
  }
});

test("a timeout closes the connection, and a hedge closes the loser's", async (t) => {
  for (const settings of [{ ...RETRY, timeLimiter: { timeoutDuration: 100 } }, { hedge: { delay: 100 } }]) {
    const { url, requests } = await upstream(t, silence, 200);
    const { request, clock } = guarded(t, settings);
    const call = request(url);
    await until(() => requests.length === 1);
    await clock.advance(100);
    assert.deepEqual(await call, [200, "reply 2"]);
    await until(() => requests[0].isClosed);
  }
});

test("the caller can cancel at every stage", async (t) => {
  const redirect = (response) => response.writeHead(302, { location: "/next", "retry-after": 9 }).write("a");
  for (const [reply, event, window] of [
    [silence, undefined, [0, 0]],
    [503, "retry", [1, 1]],
    [redirect, "success", [1, 0]],
  ]) {
    const { url, requests } = await upstream(t, reply);
    const { request, policy, clock } = guarded(t, { ...RETRY, retry: { waitDuration: "1s" }, bulkhead: {} });
    const caller = new AbortController();
    const failure = rejectionOf(request(url, { signal: caller.signal }));
    await (event ? nextEvent(policy, event) : until(() => requests.length === 1));
    await clock.advance(0);
    caller.abort(new Error("left"));
    assert.equal((await failure).message, "left");
    await clock.advance(10_000);
    await until(() => requests[0].isClosed);
    assert.deepEqual([requests.length, windowOf(policy), policy.snapshot().concurrentCalls], [1, window, 0]);
    await assert.rejects(request(url, { signal: caller.signal }), { message: "left" });
  }
});

test("a queued request keeps its async context, and leaves the queue when it is cancelled", async (t) => {
  const { url, requests } = await upstream(t, silence, 200);
  const storage = new AsyncLocalStorage();
  const contexts = [];
  const spy = (dispatch) => (options, handler) =>
    contexts.push(storage.getStore()) && dispatch(options, handler);
  const { request } = agentWith(
    t,
    spy,
    interceptor({ bulkhead: { maxConcurrentCalls: 1, queueCapacity: 2 } }),
  );
  const caller = new AbortController();
  const calls = ["a", "b", "c"].map((name) =>
    track(storage.run(name, request, url, name === "b" ? { signal: caller.signal } : {})),
  );
  await assert.rejects(request(url), { code: "BULKHEAD_FULL" });
  caller.abort();
  await until(() => calls[1].status === "rejected" && requests.length === 1);
  requests[0].response.end();
  await until(() => calls[2].status === "resolved");
  assert.deepEqual(contexts, ["a", "c"]);
});

test("an upgrade is retried until it is granted, and then belongs to the caller", async (t) => {
  const { url, server } = await upstream(t, 200);
  const replies = [
    "503 Busy\r\ncontent-length: 0",
    "101 Switching\r\nconnection: upgrade\r\nupgrade: echo",
    "404 No\r\ncontent-length: 0",
  ];
  server.on("upgrade", (_, socket) => {
    const reply = replies.shift();
    socket.on("error", () => {}).write(`HTTP/1.1 ${reply}\r\n\r\n`);
    if (reply.startsWith("101")) socket.pipe(socket);
    else socket.end();
  });
  const { dispatcher, policy, clock } = guarded(t, { ...RETRY, timeLimiter: { timeoutDuration: "1s" } });
  const { socket, headers } = await undici.upgrade(url, { dispatcher, protocol: "echo" });
  await clock.advance(5000);
  socket.end("hello");
  assert.deepEqual(
    [headers.upgrade, String(await once(socket, "data")), windowOf(policy)],
    ["echo", "hello", [2, 1]],
  );
  await assert.rejects(undici.upgrade(url, { dispatcher, protocol: "echo" }), /bad upgrade/);
});

test("the reply to a client does not show the upstream's address", async (t) => {
  const url = await refusedUrl();
  const { request } = agentWith(t, interceptor(RETRY));
  const error = await rejectionOf(request(url));
  assert.deepEqual([error.policy, JSON.parse(httpReply(error).body).policy], [url, "upstream"]);
});
