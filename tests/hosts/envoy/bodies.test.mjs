// A call goes on to the last byte of its response.

import assert from "node:assert/strict";
import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, startProxy } from "./harness.mjs";

const guarded = { circuitBreaker: {}, bulkhead: { maxConcurrentCalls: 1 } };
const watched = { ...guarded, timeLimiter: { idleTimeout: "700ms" } };
const retry = { waitDuration: "1ms" };
const proxy = await startProxy({
  byDefault: { ...guarded, timeLimiter: { timeoutDuration: "1s" } },
  events: guarded,
  stalled: watched,
  stalledRetried: { ...watched, retry },
  stalledEvents: watched,
  late: {
    ...guarded,
    retry: { waitDuration: "2s" },
    timeLimiter: { timeoutDuration: "200ms", idleTimeout: "700ms" },
  },
  broken: { ...watched, retry },
  trickling: watched,
  slowReader: watched,
  left: watched,
  shadowed: { ...watched, mode: "shadow" },
});
after(proxy.finish);

const stalling = (response) => response.writeHead(200, { "content-length": 100 }).write("[1,");
const eventStream = (response) =>
  response.writeHead(200, { "content-type": "text/event-stream" }).write("data: 1\n\n");

async function assertOneFailure(name, call) {
  await assert.rejects(call);
  await proxy.untilJudged(name, "failed", 1);
  await proxy.untilJudged(name, "successful", 0);
  await eventually(() => assert.ok(call.seen[0].isClosed));
  assert.equal(call.seen.length, 1);
  assert.equal((await proxy.call(name, [200])).status, 200, "its slot is free");
}

// Two of them sit out the default idle time of 30 seconds.
describe("bodies", { concurrency: true }, () => {
  test("a body that stalls for the default idle time is cut off, and is one failure", () =>
    assertOneFailure("byDefault", proxy.call("byDefault", [stalling])));

  test("by default an idle event stream is not cut, and keeps its slot", async () => {
    const call = proxy.call("events", [eventStream]);
    await sleep(30_700);
    assert.equal((await proxy.call("events", [200])).code, "BULKHEAD_FULL");
    call.seen[0].response.end("data: 2\n\n");
    assert.equal((await call).text, "data: 1\n\ndata: 2\n\n");
    await proxy.untilJudged("events", "successful", 1);
  });

  for (const [name, reply] of [
    ["stalled", stalling],
    ["stalledRetried", (response) => response.write(Buffer.alloc(500_000))],
    ["stalledEvents", eventStream],
    ["broken", (response) => response.write("half", () => setTimeout(() => response.destroy(), 50))],
  ]) {
    test(`${name}: the body is one failure, and is not asked for again`, () =>
      assertOneFailure(name, proxy.call(name, [reply, 200])));
  }

  test("an answer that comes after its timeout is served, and its body is still watched", async () => {
    const call = proxy.call("late", [(response) => setTimeout(stalling, 600, response), 200]);
    await once(call.outgoing, "response");
    await assert.rejects(call);
    assert.equal(call.seen.length, 1);
    await proxy.untilFree("late", 1);
  });

  test("a body that keeps coming may take longer than the idle time", async () => {
    const trickle = async (response) => {
      for (let piece = 0; piece < 15; piece++) await Promise.all([response.write("x"), sleep(100)]);
      response.end();
    };
    assert.equal((await proxy.call("trickling", [trickle])).text.length, 15);
    await proxy.untilJudged("trickling", "successful", 1);
  });

  test("a slow reader is no stall: it gives up its slot, and still gets every byte", async () => {
    const bytes = Buffer.alloc(40 << 20);
    const { id } = proxy.upstream.script([(response) => response.end(bytes)]);
    const [incoming] = await once(
      request(`${proxy.url}/slowReader/${id}`, { agent: false }).end(),
      "response",
    );
    await proxy.untilJudged("slowReader", "successful", 1);
    await proxy.untilFree("slowReader", 1);
    assert.equal((await buffer(incoming)).length, bytes.length);
    await proxy.untilJudged("slowReader", "failed", 0);
  });

  test("a reader that leaves frees the slot and stops the backend", async () => {
    const call = proxy.call("left", [eventStream]);
    await once(call.outgoing, "response");
    call.abort();
    await eventually(() => assert.ok(call.seen[0].isClosed));
    await proxy.untilJudged("left", "successful", 1);
    await proxy.untilFree("left", 1);
  });

  test("shadow mode reports a stall, and does not cut the body", async () => {
    const call = proxy.call("shadowed", [(response) => response.write("a")]);
    await proxy.untilStat("tripline_shadow_total", { name: "shadowed", action: "timeout" }, 1);
    call.seen[0].response.end("b");
    assert.equal((await call).text, "ab");
  });
});
