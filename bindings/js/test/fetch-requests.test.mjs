// `policy.fetch` sends what `fetch` would send, at every attempt.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { PassThrough, Readable } from "node:stream";
import { test } from "node:test";
import { manualPolicy, rejectionOf } from "./manual.mjs";
import { RETRY, reset, upstream, windowOf } from "./support.mjs";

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

test("a redirect is followed as fetch follows it", async (t) => {
  const other = await upstream(t, [200, {}, "done"]);
  const home = await upstream(t, (response) => {
    const { status, location } = Object.fromEntries(new URL(response.req.url, other.url).searchParams);
    response.writeHead(status ?? 200, location ? { location } : {}).end("done");
  });
  const headers = { authorization: "secret", cookie: "a=1", "content-type": "text/plain", "x-tag": "a" };
  const integrity = `sha256-${createHash("sha256").update("done").digest("base64")}`;
  const observe = async (send) => {
    const ending = await send().then(
      async (response) => [response.status, response.url, response.redirected, await response.text()],
      (error) => error.name,
    );
    const seen = [...home.requests.splice(0), ...other.requests.splice(0)];
    return [ending, seen.map(({ method, path, headers, body }) => ({ method, path, headers, body }))];
  };
  const { policy } = manualPolicy({});
  const utf8 = Buffer.from("/café").toString("latin1");
  for (const status of [301, 302, 303, 307, 308]) {
    for (const location of ["/next", utf8, other.url, "", "data:,a", "http://["]) {
      const url = `${home.url}/?${new URLSearchParams({ status, location })}`;
      for (const init of [
        { method: "POST", body: "a" },
        { method: "PATCH", body: "a" },
        { method: "GET" },
        { method: "POST", integrity },
      ]) {
        const bare = await observe(() => fetch(url, { ...init, headers }));
        const ours = await observe(() => policy.fetch(url, { ...init, headers, idempotent: false }));
        assert.deepEqual(ours, bare, `${init.method} ${status} ${location}`);
      }
    }
  }
});
