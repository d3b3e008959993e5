// Stalls, breaks, slow readers, unread bodies and aborts at once, on the real clock, leave nothing behind.

import assert from "node:assert/strict";
import { getEventListeners, setMaxListeners } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "tripline";
import { interceptor } from "tripline/undici";
import { listen, until } from "./support.mjs";
import { undici } from "./undici.mjs";

const SEED = Number(process.env.SEED ?? Date.now() % 1e6);
const CHUNK = Buffer.alloc(200_000);

const REPLIES = {
  small: (response) => response.end("small"),
  large: (response) => response.end(Buffer.alloc(2_000_000)),
  busy: (response) => response.writeHead(503).write("busy"),
  silent: () => {},
  stalled: (response) => response.write("start"),
  stalledLate: (response) => response.write(CHUNK),
  broken: (response) => response.write(CHUNK, () => response.destroy()),
};

const READERS = {
  async whole(body) {
    for await (const _ of body);
  },
  async slow(body) {
    let pauses = 0;
    for await (const _ of body) if (++pauses < 3) await sleep(60);
  },
  async leaving(body) {
    for await (const _ of body) break;
  },
  /** It comes back after the idle time, since an unread body stays readable and so keeps its socket. */
  async absent(body) {
    body.on?.("error", () => {});
    await sleep(250);
    await READERS.leaving(body);
  },
};

const CLIENTS = {
  "policy.fetch": (policy) => async (url, signal) => (await policy.fetch(url, { signal })).body,
  "the interceptor"(policy, agent) {
    const dispatcher = agent.compose(interceptor(policy));
    return async (url, signal) => (await undici.request(url, { dispatcher, signal })).body;
  },
  "policy.stream": (policy, dispatcher) => (url, signal) =>
    policy.stream(async ({ signal }) => (await undici.request(url, { dispatcher, signal })).body, { signal }),
};

for (const [name, connect] of Object.entries(CLIENTS)) {
  test(`${name}: a storm leaves no slot, response, timer or listener (SEED=${SEED})`, async (t) => {
    let state = SEED + 1;
    const pick = (choices) => {
      state = (state * 48_271) % 2_147_483_647;
      return choices[state % choices.length];
    };
    const open = new Set();
    const server = createServer((request, response) => {
      open.add(response.on("close", () => open.delete(response)));
      REPLIES[request.url.slice(1)](response);
    });
    const url = await listen(t, server);
    const agent = new undici.Agent();
    t.after(() => agent.destroy());
    const policy = new Policy("storm", {
      retry: { maxAttempts: 2, waitDuration: 1 },
      bulkhead: { maxConcurrentCalls: 25, queueCapacity: 200 },
      timeLimiter: { timeoutDuration: 200, idleTimeout: 100 },
    });
    const get = connect(policy, agent);
    const { signal: longLived } = new AbortController();
    setMaxListeners(0, longLived);

    const calls = Array.from({ length: 150 }, async () => {
      const [reply, read] = [pick(Object.keys(REPLIES)), pick(Object.values(READERS))];
      const abortAfter = pick([undefined, undefined, 5, 80, 300]);
      await read(await get(`${url}/${reply}`, abortAfter ? AbortSignal.timeout(abortAfter) : longLived));
    });
    const endings = new Set((await Promise.allSettled(calls)).map(({ status }) => status));
    // On a loaded machine every call of the storm may time out.
    for (let tries = 0; tries < 50 && !endings.has("fulfilled"); tries++) {
      const [{ status }] = await Promise.allSettled([get(`${url}/small`, longLived).then(READERS.whole)]);
      endings.add(status);
    }

    const { concurrentCalls, queuedCalls, availableConcurrentCalls } = policy.snapshot();
    assert.deepEqual([endings.size, queuedCalls], [2, 0]);
    await until(
      () => open.size === 0 && policy.snapshot().availableConcurrentCalls === 25,
      `${open.size} responses, ${concurrentCalls} calls, ${availableConcurrentCalls} free slots`,
    );
    await until(() => gc() ?? getEventListeners(longLived, "abort").length === 0);
    assert.ok(!process.getActiveResourcesInfo().includes("Timeout"));
  });
}
