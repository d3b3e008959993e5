// The interceptor among undici's pools, handlers and other interceptors.

import assert from "node:assert/strict";
import { test } from "node:test";
import { interceptor } from "tripline/undici";
import { track } from "./manual.mjs";
import { RETRY, silence, until, upstream } from "./support.mjs";
import { agentWith, guarded, undici } from "./undici.mjs";

test("headers that an interceptor further in has changed arrive changed", async (t) => {
  const { url } = await upstream(t, [200, { "set-cookie": ["a=1", "b=2"] }]);
  class Stamp extends undici.DecoratorHandler {
    onResponseStart(controller, status, headers, message) {
      return super.onResponseStart(controller, status, { ...headers, stamp: "inner" }, message);
    }
  }
  const inner = (dispatch) => (options, handler) => dispatch(options, new Stamp(handler));
  const { headers, body } = await undici.request(url, {
    dispatcher: agentWith(t, inner, interceptor()).dispatcher,
  });
  assert.deepEqual(
    [headers.stamp, headers["set-cookie"], await body.text()],
    ["inner", ["a=1", "b=2"], "reply 1"],
  );
});

test("no attempt sees what the caller or an interceptor further in changed after another", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  const sign = (dispatch) => (options, handler) => {
    options.path = `/v1${options.path}`;
    options.headers.push("signature", "7");
    return dispatch(options, handler);
  };
  const query = { page: 1 };
  const call = agentWith(t, sign, interceptor(RETRY)).request(url, { headers: [], query });
  query.page++;
  await call;
  assert.deepEqual(
    requests.map(({ path, headers }) => [path, headers.signature]),
    Array(2).fill(["/v1/?page=1", "7"]),
  );
});

test("a stream that fills one buffer again and again is sent again as it was", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  async function* chunks(buffer) {
    yield buffer.fill("a");
    yield buffer.fill("b");
  }
  const headers = { "content-length": 4 };
  await guarded(t, RETRY).request(url, { method: "PUT", headers, body: chunks(Buffer.alloc(2)) });
  assert.equal(requests[1].body, "aabb");
});

test("a pool is told when one of its clients is busy", async (t) => {
  const { url, requests } = await upstream(t, silence);
  const factory = (origin, options) => new undici.Client(origin, options).compose(interceptor(RETRY));
  const pool = new undici.Pool(url, { factory });
  t.after(() => pool.destroy());
  for (let call = 0; call < 3; call++) track(pool.request({ path: "/", method: "GET" }));
  await until(() => requests.length === 3);
});

test("a handler is called as it is without the interceptor", async (t) => {
  const { url } = await upstream(t, (response) => {
    response.sendDate = false;
    response.writeEarlyHints({ link: "</a>; rel=preload" });
    response.writeHead(200, { "set-cookie": ["a=1", "b=2"] }).addTrailers({ digest: "7" });
    response.end("ok");
  });
  const callsThrough = (dispatcher, names) =>
    new Promise((resolve) => {
      const calls = [];
      const note = (name, args) => {
        calls.push([name, ...args.filter((it) => it && typeof it !== "function" && !it.abort)]);
        if (/End|Complete/.test(name)) resolve(calls);
        if (/Error/.test(name)) resolve(args.at(-1));
      };
      const handler = Object.fromEntries(names.map((name) => [name, (...args) => note(name, args)]));
      try {
        dispatcher.dispatch({ origin: url, path: "/", method: "PUT", body: "a" }, handler);
      } catch (error) {
        resolve(error);
      }
    });
  const newer = ["onRequestStart", "onResponseStart", "onResponseData", "onResponseEnd", "onResponseError"];
  const older = ["onConnect", "onHeaders", "onData", "onComplete", "onError"];
  const [bare, ours] = [agentWith(t), agentWith(t, interceptor())];
  for (const names of [[...newer, "onBodySent", "onRequestSent"], older, [...newer, ...older]]) {
    assert.deepEqual(await callsThrough(ours.dispatcher, names), await callsThrough(bare.dispatcher, names));
  }
});

test("it works on either side of undici's own interceptors", async (t) => {
  const { cache, deduplicate, redirect, responseError, retry } = undici.interceptors;
  const body = "abcdefg".repeat(30_000);
  for (const make of [cache, deduplicate, () => redirect({ maxRedirections: 1 }), responseError, retry]) {
    for (const order of ["slice", "reverse"]) {
      const { url } = await upstream(
        t,
        [503, { "retry-after": "0.001" }],
        [200, { "cache-control": "max-age=60" }, body],
      );
      const { request } = agentWith(t, ...[make(), interceptor(RETRY)][order]());
      for (let call = 0; call < 2; call++) assert.deepEqual(await request(url), [200, body]);
    }
  }
});
