// A request whose body is slow to come, as a gateway's is when its client is.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { test } from "node:test";
import { errorCode } from "tripline";
import { rejectionOf } from "./manual.mjs";
import { listen, silence, until, upstream, windowOf } from "./support.mjs";
import { guarded } from "./undici.mjs";

const SETTINGS = {
  circuitBreaker: { slowCallDurationThreshold: "1s" },
  timeLimiter: { timeoutDuration: "10s" },
};

const CLIENTS = {
  "policy.fetch": ({ policy }, url, init) => policy.fetch(url, init),
  "policy.fetch of a Request": ({ policy }, url, init) => policy.fetch(new Request(url, init)),
  "the interceptor": ({ request }, url, init) => request(url, { ...init, body: Readable.from(init.body) }),
  "the interceptor, with a length": ({ request }, url, init) =>
    request(url, { ...init, body: Readable.from(init.body), headers: { "content-length": "2" } }),
};

for (const [name, send] of Object.entries(CLIENTS)) {
  /** Sends the first half of a body, and returns once the upstream has that. */
  async function begin(t, reply, signal) {
    const { url, server, requests } = await upstream(t, reply);
    const client = guarded(t, SETTINGS);
    const { readable: body, writable } = new TransformStream();
    const writer = writable.getWriter();
    void writer.write(Buffer.from("a"));
    const call = send(client, url, { method: "PUT", body, duplex: "half", signal });
    const ending = call.catch((error) => error);
    await once(server, "request");
    const finish = () => writer.write(Buffer.from("b")).then(() => writer.close());
    return { ...client, requests, ending, finish };
  }

  test(`${name}: a slow upload is not a slow call`, async (t) => {
    const { clock, policy, requests, ending, finish } = await begin(t, 200);
    await clock.advance(9000);
    await Promise.all([finish(), ending]);
    assert.deepEqual([requests[0].body, windowOf(policy), policy.snapshot().slowCalls], ["ab", [1, 0], 0]);
  });

  test(`${name}: an upload that stalls times out, and is no failure`, async (t) => {
    const { clock, policy, ending } = await begin(t, 200);
    await clock.advance(10_000);
    assert.deepEqual([errorCode(await ending), windowOf(policy)], ["TIMEOUT", [0, 0]]);
  });

  test(`${name}: silence after the upload is a failure`, async (t) => {
    const { clock, policy, requests, ending, finish } = await begin(t, silence);
    await clock.advance(4000);
    await finish();
    await until(() => requests.length === 1);
    await clock.advance(6000);
    assert.deepEqual([errorCode(await ending), windowOf(policy)], ["TIMEOUT", [1, 1]]);
  });

  test(`${name}: a caller that gives up during its upload says nothing of the upstream`, async (t) => {
    for (const reason of [new Error("left"), new DOMException("late", "TimeoutError")]) {
      const caller = new AbortController();
      const { clock, policy, ending } = await begin(t, 200, caller.signal);
      await clock.advance(5000);
      caller.abort(reason);
      assert.deepEqual([await ending, windowOf(policy)], [reason, [0, 0]]);
    }
  });

  if (name.endsWith("length")) continue;

  test(`${name}: an upstream that stops reading the upload has failed`, async (t) => {
    const url = await listen(t, createServer(silence));
    const client = guarded(t, SETTINGS);
    const chunk = Buffer.alloc(1 << 20);
    let pulls = 0;
    const body = new ReadableStream({
      pull(controller) {
        // fetch reads on to the end after an abort.
        if (++pulls > 200) controller.close();
        else controller.enqueue(chunk);
      },
    });
    const ending = rejectionOf(send(client, url, { method: "PUT", body, duplex: "half" }));
    await until(() => pulls > 2);
    await client.clock.advance(10_000);
    assert.deepEqual([errorCode(await ending), windowOf(client.policy)], ["TIMEOUT", [1, 1]]);
  });
}
