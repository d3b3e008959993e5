// `policy.fetch` sends what `fetch` would send, at every attempt.

import assert from "node:assert/strict";
import { PassThrough, Readable } from "node:stream";
import { test } from "node:test";
import { Agent, Client } from "undici";
import { manualPolicy, rejectionOf } from "./manual.mjs";
import { RETRY, refusedUrl, reset, upstream, windowOf } from "./support.mjs";

const streamOf = (text) => new Blob([text]).stream();
const bodiesOf = (requests) => requests.map(({ body }) => body);

test("every attempt carries the request as it was at the call", async (t) => {
  const form = new FormData();
  form.set("a", "first");
  for (const [body, spoil] of [
    ["first", () => {}],
    [new Blob(["first"]), () => {}],
    [Buffer.from("first"), (bytes) => bytes.fill(0)],
    [new TextEncoder().encode("first").buffer, (buffer) => new Uint8Array(buffer).fill(0)],
    [new URLSearchParams("a=first"), (query) => query.set("a", "second")],
    [form, () => form.set("a", "second")],
  ]) {
    const { url, requests } = await upstream(t, 503, 200);
    const target = new URL("/first", url);
    const headers = { "x-tag": "first" };
    const call = manualPolicy(RETRY).policy.fetch(target, { method: "PUT", headers, body });
    spoil(body);
    headers["x-tag"] = target.pathname = "second";
    await call;
    const seen = requests.map(({ path, headers, body }) => [path, headers["x-tag"], body.includes("first")]);
    assert.deepEqual(seen, Array(2).fill(["/first", "first", true]));
  }
});

test("headers from an iterator reach every attempt", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  await manualPolicy(RETRY).policy.fetch(url, {
    method: "POST",
    headers: [["idempotency-key", "7"]].values(),
  });
  assert.deepEqual(
    requests.map(({ headers }) => headers["idempotency-key"]),
    ["7", "7"],
  );
});

test("a Request is sent again with its body, headers and referrer", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  const init = {
    method: "POST",
    body: "order",
    headers: { "idempotency-key": "7" },
    referrer: `${url}/from`,
  };
  await manualPolicy(RETRY).policy.fetch(new Request(url, init));
  const seen = requests.map(({ method, headers, body }) => [
    method,
    headers["idempotency-key"],
    headers.referer,
    body,
  ]);
  assert.deepEqual(seen, Array(2).fill(["POST", "7", `${url}/from`, "order"]));
});

test("a Request may stand for the options", async (t) => {
  const { url, requests } = await upstream(t, 200);
  await manualPolicy(RETRY).policy.fetch(`${url}/new`, new Request(url, { method: "PUT", body: "order" }));
  assert.deepEqual(
    requests.map(({ method, path, body }) => [method, path, body]),
    [["PUT", "/new", "order"]],
  );
});

test("a stream is sent once, and its response returned", async (t) => {
  const { url, requests } = await upstream(t, 503);
  const { policy } = manualPolicy(RETRY);
  const init = (body) => ({ method: "PUT", body, duplex: "half" });
  for (const args of [
    [url, init(streamOf("a"))],
    [url, init(Readable.from([Buffer.from("b")]))],
    [new Request(url, init(streamOf("c")))],
  ]) {
    assert.equal((await policy.fetch(...args)).status, 503);
  }
  assert.deepEqual(bodiesOf(requests), ["a", "b", "c"]);
});

test("a malformed request is neither retried nor the upstream's fault", async (t) => {
  const { url, requests } = await upstream(t, 200);
  const used = new Request(url, { method: "PUT", body: "a" });
  await used.text();
  const locked = streamOf("a");
  locked.getReader();
  const { policy } = manualPolicy(RETRY);
  for (const args of [
    ["not a URL"],
    [undefined],
    [url.replace("http", "ftp")],
    [url.replace("//", "//user:secret@")],
    [url, { body: "a GET has none" }],
    [url, { method: "NO SUCH" }],
    [url, { headers: { "bad name": "a" } }],
    [url, { headers: { "transfer-encoding": "chunked" } }],
    [url, { method: "PUT", body: streamOf("no duplex") }],
    [url, { method: "PUT", body: locked, duplex: "half" }],
    [used],
  ]) {
    const error = await rejectionOf(policy.fetch(...args));
    assert.deepEqual([error.name, windowOf(policy)], ["TypeError", [0, 0]], JSON.stringify(args));
  }
  assert.equal(requests.length, 0);
});

test("an upload that breaks is a failure only if the upstream broke it", async (t) => {
  const { url, server } = await upstream(t, 200);
  for (const wrap of [(source) => source, (source) => Readable.toWeb(source)]) {
    for (const [cut, window] of [
      [(source) => source.destroy(new Error("the client left")), [0, 0]],
      [(_, response) => reset(response), [1, 1]],
    ]) {
      const { policy } = manualPolicy(RETRY);
      const source = new PassThrough();
      source.write("start");
      server.once("request", (_, response) => cut(source, response));
      await assert.rejects(policy.fetch(url, { method: "PUT", body: wrap(source), duplex: "half" }));
      assert.deepEqual(windowOf(policy), window);
    }
  }
});

test("a redirect that the caller forbade is not retried", async (t) => {
  const { url, requests } = await upstream(t, [302, { location: "/next" }]);
  await assert.rejects(manualPolicy(RETRY).policy.fetch(url, { redirect: "error" }), TypeError);
  assert.equal(requests.length, 1);
});

test("a Request's own dispatcher and options serve every attempt and every hop", async (t) => {
  for (const init of [{}, { method: "PUT", body: "a" }]) {
    const { url, requests } = await upstream(t, 503, [307, { location: "/next" }], 200);
    const paths = [];
    const spy = (dispatch) => (options, handler) => paths.push(options.path) && dispatch(options, handler);
    const dispatcher = new Agent().compose(spy);
    const request = new Request(url, { ...init, dispatcher, cache: "no-store" });
    const response = await manualPolicy(RETRY).policy.fetch(request);
    assert.deepEqual(
      [paths, requests[2].headers.pragma, response.clone().redirected],
      [["/", "/", "/next"], "no-cache", true],
    );
  }
});

test("a Request that shows no body field is still sent again with its body", async (t) => {
  const { url, requests } = await upstream(t, 503, 200);
  const request = Object.defineProperty(new Request(url, { method: "PUT", body: "a" }), "body", {});
  await manualPolicy(RETRY).policy.fetch(request);
  assert.deepEqual(bodiesOf(requests), ["a", "a"]);
});

test("a key that is missing or blank does not make a POST safe", async (t) => {
  for (const key of [undefined, null, "", " "]) {
    const { url, requests } = await upstream(t, 503);
    await manualPolicy(RETRY).policy.fetch(url, { method: "POST", headers: { "Idempotency-Key": key } });
    assert.equal(requests.length, 1);
  }
});

test("a stream that fetch would have to send again is not the upstream's fault", async (t) => {
  for (const reply of [[307, { location: "/next" }], 401]) {
    const { url, requests } = await upstream(t, reply);
    const { policy } = manualPolicy(RETRY);
    await Promise.allSettled([policy.fetch(url, { method: "PUT", body: streamOf("a"), duplex: "half" })]);
    assert.deepEqual([requests.length, policy.snapshot().failedCalls], [1, 0]);
  }
});

test("a refused connection proves that nothing was sent, however the request is written", async () => {
  const url = await refusedUrl();
  const post = { method: "post", body: "pay" };
  for (const [args, attempts] of [
    [[`${url}/a b/../é?q=1 2#part`, post], 3],
    [[new URL(url), { ...post, redirect: "error" }], 3],
    [[new Request(url, post)], 3],
    [[url, { ...post, dispatcher: new Agent() }], 3],
    [[url, { ...post, body: streamOf("pay"), duplex: "half" }], 1],
  ]) {
    await assert.rejects(manualPolicy(RETRY).policy.fetch(...args), { attempts, mayHaveExecuted: false });
  }
});

test("a POST is not repeated if its server redirects it and then shuts down", async (t) => {
  for (const [status, location] of [
    [303, "/pay"],
    [307, "/next"],
  ]) {
    const { url, server } = await upstream(t, (response) => {
      server.close();
      response.writeHead(status, { location, connection: "close" }).end();
    });
    const { policy } = manualPolicy(RETRY);
    await assert.rejects(policy.fetch(`${url}/pay`, { method: "POST" }), {
      attempts: 1,
      mayHaveExecuted: true,
    });
  }
});

test("nor if the redirect fails on one connection with another caller's POST", async (t) => {
  const { url, server } = await upstream(t, (response) => {
    server.close();
    response.writeHead(303, { location: "/receipt", connection: "close" }).end();
  });
  const { policy } = manualPolicy(RETRY);
  const post = () => policy.fetch(url, { method: "POST", dispatcher });
  let other;
  const addOther = (dispatch) => (options, handler) => {
    if (options.method === "GET") other = rejectionOf(post());
    return dispatch(options, handler);
  };
  const dispatcher = new Client(url).compose(addOther);
  await assert.rejects(post(), { attempts: 1, mayHaveExecuted: true });
  await other;
});
