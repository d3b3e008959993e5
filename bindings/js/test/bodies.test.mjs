// A call lasts until its body ends, through `policy.fetch` and the undici interceptor alike.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { Readable } from "node:stream";
import { test } from "node:test";
import { errorCode } from "tripline";
import { manualPolicy, rejectionOf, track } from "./manual.mjs";
import { endless, nextEvent, RETRY, reset, silence, turns, until, upstream, windowOf } from "./support.mjs";
import { BODY_CLIENTS } from "./undici.mjs";

const ONE_SLOT = { ...RETRY, bulkhead: { maxConcurrentCalls: 1 }, timeLimiter: { timeoutDuration: "1s" } };
const LARGE = "a".repeat(20_000_000);
const slotsOf = (policy) => policy.snapshot().concurrentCalls;
const streamOf = (type) => (response) => response.writeHead(200, { "content-type": type }).write("start");

for (const [name, connect] of Object.entries(BODY_CLIENTS)) {
  test(`${name}: a body holds its slot, outlives the attempt's timeout, and is one success`, async (t) => {
    const { url, requests } = await upstream(t, endless(200));
    const { policy, clock, get } = connect(t, ONE_SLOT);
    const text = (await get(url)).text();
    assert.equal(errorCode(await rejectionOf(get(url))), "BULKHEAD_FULL");
    await clock.advance(5000);
    assert.deepEqual(windowOf(policy), [0, 0]);
    requests[0].response.end(", end");
    assert.deepEqual([await text, slotsOf(policy), windowOf(policy)], ["start, end", 0, [1, 0]]);
  });

  test(`${name}: a body that breaks is one failure, and is not sent again`, async (t) => {
    const { url, requests } = await upstream(t, endless(200));
    const { policy, get } = connect(t, ONE_SLOT);
    const failure = rejectionOf((await get(url)).text());
    reset(requests[0].response);
    assert.equal(errorCode(await failure), "UNKNOWN");
    assert.deepEqual([requests.length, slotsOf(policy), windowOf(policy)], [1, 0, [1, 1]]);
  });

  test(`${name}: a stall is one failure, counted from the last bytes, and its reader gets TIMEOUT`, async (t) => {
    const { url, requests } = await upstream(t, endless(200));
    const { policy, clock, get } = connect(t, ONE_SLOT);
    const chunks = (await get(url)).body[Symbol.asyncIterator]();
    await chunks.next();
    await clock.advance(20_000);
    requests[0].response.write("more");
    await chunks.next();
    const next = track(chunks.next());
    await clock.advance(29_999);
    assert.equal(next.status, "pending");
    await clock.advance(1);
    await until(() => requests[0].isClosed && next.status === "rejected");
    assert.deepEqual([errorCode(next.error), slotsOf(policy), windowOf(policy)], ["TIMEOUT", 0, [1, 1]]);
  });

  test(`${name}: an idle event stream is cut only by an idleTimeout that is written`, async (t) => {
    for (const type of ["text/event-stream; charset=utf-8", "application/x-ndjson"]) {
      const { url, requests } = await upstream(t, streamOf(type));
      const spared = connect(t, ONE_SLOT);
      const text = (await spared.get(url)).text();
      await spared.clock.advance(3_600_000);
      assert.equal(slotsOf(spared.policy), 1);
      requests[0].response.end();
      assert.equal(await text, "start");

      const strict = connect(t, { timeLimiter: { idleTimeout: "5s" } });
      const failure = rejectionOf((await strict.get(url)).text());
      await turns(5);
      await strict.clock.advance(5000);
      assert.equal(errorCode(await failure), "TIMEOUT");
    }
  });

  test(`${name}: a small body that nobody reads frees its slot, and can be read later`, async (t) => {
    for (const size of [0, 10, 64 * 1024]) {
      const { url, requests } = await upstream(t, [200, {}, LARGE.slice(0, size)], (response) =>
        response.flushHeaders(),
      );
      const { policy, get } = connect(t, ONE_SLOT);
      const whole = await get(url);
      await until(() => slotsOf(policy) === 0);
      const late = await get(url);
      requests[1].response.end(LARGE.slice(0, size));
      await until(() => slotsOf(policy) === 0);
      const lengths = [(await whole.text()).length, (await late.text()).length];
      assert.deepEqual([lengths, windowOf(policy)], [Array(2).fill(size), [2, 0]]);
    }
  });

  test(`${name}: a large body that nobody reads waits in its socket, frees its slot, and stays readable`, async (t) => {
    const source = Readable.from(Array(500).fill(LARGE.slice(0, 100_000)));
    const { url } = await upstream(t, (response) => source.pipe(response));
    const { policy, clock, get } = connect(t, ONE_SLOT);
    const response = await get(url);
    await turns(50);
    assert.deepEqual([slotsOf(policy), source.readableEnded], [1, false]);
    await clock.advance(30_000);
    assert.deepEqual([slotsOf(policy), policy.snapshot().failedCalls], [0, 0]);
    assert.equal((await response.text()).length, 50_000_000);
  });

  test(`${name}: a reader that comes back to a body which then stalls gets TIMEOUT`, async (t) => {
    const { url, requests } = await upstream(t, (response) => response.write(LARGE.slice(0, 500_000)));
    const { policy, clock, get } = connect(t, ONE_SLOT);
    const { body } = await get(url);
    await turns(50);
    await clock.advance(30_000);
    let length = 0;
    const failure = rejectionOf(
      (async () => {
        for await (const chunk of body) length += chunk.length;
      })(),
    );
    await until(() => length === 500_000);
    await clock.advance(30_000);
    assert.deepEqual([errorCode(await failure), slotsOf(policy)], ["TIMEOUT", 0]);
    await until(() => requests[0].isClosed);
  });

  test(`${name}: a slow reader is no stall`, async (t) => {
    const { url } = await upstream(t, [200, {}, LARGE]);
    const { policy, clock, get } = connect(t, ONE_SLOT);
    let length = 0;
    let pauses = 0;
    for await (const chunk of (await get(url)).body) {
      length += chunk.length;
      if (++pauses > 4) continue;
      await turns(20);
      await clock.advance(60_000);
    }
    assert.deepEqual([length, slotsOf(policy), policy.snapshot().failedCalls], [LARGE.length, 0, 0]);
  });

  test(`${name}: a reader that leaves closes the connection, and the upstream has still answered`, async (t) => {
    const { url, requests } = await upstream(t, endless(200));
    const { policy, get } = connect(t, ONE_SLOT);
    for await (const _ of (await get(url)).body) break;
    await until(() => requests[0].isClosed);
    assert.deepEqual([slotsOf(policy), windowOf(policy)], [0, [1, 0]]);
  });

  test(`${name}: the caller's signal aborts the body, which is no failure`, async (t) => {
    const { url, requests } = await upstream(t, endless(200));
    const { policy, get } = connect(t, ONE_SLOT);
    const caller = new AbortController();
    const failure = rejectionOf((await get(url, caller.signal)).text());
    caller.abort();
    assert.equal((await failure).name, "AbortError");
    await until(() => requests[0].isClosed);
    assert.deepEqual([slotsOf(policy), policy.snapshot().failedCalls], [0, 0]);
  });

  test(`${name}: a probe is settled at its headers`, async (t) => {
    const { url } = await upstream(t, streamOf("text/event-stream"));
    const circuitBreaker = { initialState: "HALF_OPEN", permittedNumberOfCallsInHalfOpenState: 1 };
    const { policy, get } = connect(t, { circuitBreaker });
    (await get(url)).text().catch(() => {});
    assert.equal(policy.state, "CLOSED");
  });
}

test("a watched response keeps what fetch gave it, in its clones too", async (t) => {
  const fields = { "content-type": "text/csv", "set-cookie": ["a=1", "b=2"] };
  const { url, requests } = await upstream(t, [302, { location: "/next" }], (response) =>
    response.writeHead(207, "Mixed", fields).write("start"),
  );
  const response = await manualPolicy(ONE_SLOT).policy.fetch(url);
  const copies = [response, response.clone(), response.clone().clone()];
  requests[1].response.end(", end");
  for (const copy of copies) {
    const { url: at, redirected, type, status, statusText, ok, headers } = copy;
    assert.deepEqual(
      [copy instanceof Response, at, redirected, type, status, statusText, ok, headers.getSetCookie()],
      [true, `${url}/next`, true, "basic", 207, "Mixed", true, ["a=1", "b=2"]],
    );
    const blob = await copy.blob();
    assert.deepEqual([blob.type, await blob.text(), copy.bodyUsed], ["text/csv", "start, end", true]);
  }
});

test("a fallback that reads a failing response's body is told of a stall", async (t) => {
  const { url } = await upstream(t, endless(503));
  const { policy, clock } = manualPolicy({});
  const started = nextEvent(policy, "fallback");
  const failure = rejectionOf(policy.fetch(url, { fallback: ({ response }) => response.text() }));
  await started;
  await turns(5);
  await clock.advance(30_000);
  assert.deepEqual([errorCode(await failure), slotsOf(policy)], ["TIMEOUT", 0]);
});

test("a watched body can be read into the caller's own buffer", async (t) => {
  const { url, requests } = await upstream(t, endless(200));
  const reader = (await manualPolicy(ONE_SLOT).policy.fetch(url)).body.getReader({ mode: "byob" });
  assert.equal(Buffer.from((await reader.read(new Uint8Array(9))).value).toString(), "start");
  const last = reader.read(new Uint8Array(9));
  requests[0].response.end();
  assert.equal((await last).done, true);
});

test("a watched body that is dropped frees its slot, its connection and its signal once it is collected", async (t) => {
  const { url, requests } = await upstream(t, streamOf("text/event-stream"));
  const { policy } = manualPolicy(ONE_SLOT);
  const { signal } = new AbortController();
  await policy.fetch(url, { signal }).then(({ ok }) => ok);
  await until(() => gc() ?? (requests[0].isClosed && getEventListeners(signal, "abort").length === 0));
  assert.equal(slotsOf(policy), 0);
});

test("the caller's signal aborts a body that has given up its slot", async (t) => {
  const { url, requests } = await upstream(t, (response) => response.write(LARGE));
  const { policy, clock } = manualPolicy(ONE_SLOT);
  const caller = new AbortController();
  const response = await policy.fetch(url, { signal: caller.signal });
  await turns(50);
  await clock.advance(30_000);
  gc();
  caller.abort("left");
  assert.equal(await rejectionOf(response.text()), "left");
  await until(() => requests[0].isClosed);
});

test("the body of a success that came after its timeout is still cut when it stalls, or when its caller aborts", async (t) => {
  const { url, requests } = await upstream(t, silence);
  const { policy, clock } = manualPolicy({
    retry: { waitDuration: "5s" },
    timeLimiter: { timeoutDuration: "1s", cancelRunningFuture: false },
  });
  const controller = new AbortController();
  const calls = [policy.fetch(url), policy.fetch(url, { signal: controller.signal })];
  await until(() => requests.length === 2);
  await clock.advance(1000);
  for (const { response } of requests) endless(200)(response);
  const [stalled, aborted] = (await Promise.all(calls)).map((response) => track(response.text()));
  controller.abort("stop");
  await until(() => aborted.status === "rejected");
  await turns(3);
  await clock.advance(30_000);
  await until(() => stalled.status === "rejected" && requests.every(({ isClosed }) => isClosed));
  assert.deepEqual([errorCode(stalled.error), aborted.error, requests.length], ["TIMEOUT", "stop", 2]);
});
