// grpc-js and Connect inside `execute`, against one real gRPC server.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { promisify } from "node:util";
import { create, createFileRegistry } from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import grpc from "@grpc/grpc-js";
import { lastGood } from "tripline/cache";
import {
  abortOnArrival,
  json,
  judge,
  MISTAKE,
  manualPolicy,
  nextEvent,
  ONE_FAILURE,
  RETRIED,
  RETRIED_BLAMELESS,
  RETRY,
  recipe,
  refusedUrl,
  rejectionOf,
  reset,
  SUCCESS,
  until,
  upstream,
} from "./support.mjs";

const PATH = "/shop.Stock/Get";
const same = (bytes) => bytes;
const GET = { path: PATH, requestSerialize: Buffer.from, responseDeserialize: same };
const StockClient = grpc.makeGenericClientConstructor({ get: GET });
const file = create(FileDescriptorProtoSchema, {
  name: "shop.proto",
  package: "shop",
  syntax: "proto3",
  messageType: [{ name: "Item" }],
  service: [{ name: "Stock", method: [{ name: "Get", inputType: ".shop.Item", outputType: ".shop.Item" }] }],
});
const Stock = createFileRegistry(file, () => undefined).getService("shop.Stock");

/** Answers with each status in turn, and then keeps to the last. With none it never answers. */
async function server(t, statuses, { path = PATH, pushback } = {}) {
  const calls = [];
  const metadata = new grpc.Metadata();
  if (pushback !== undefined) metadata.set("grpc-retry-pushback-ms", pushback);
  const handle = (call, answer) => {
    const name = statuses[Math.min(calls.push(call), statuses.length) - 1];
    if (name === "OK") answer(null, Buffer.alloc(0));
    else if (name) answer({ code: grpc.status[name], details: "no", metadata });
  };
  const running = new grpc.Server();
  running.register(path, handle, same, same, "unary");
  const port = await promisify(running.bindAsync).call(
    running,
    "127.0.0.1:0",
    grpc.ServerCredentials.createInsecure(),
  );
  t.after(() => running.forceShutdown());
  return { url: `http://127.0.0.1:${port}`, calls };
}

function stockClient(t, url) {
  const options = { "grpc.enable_retries": 0, "grpc.enable_http_proxy": 0 };
  const client = new StockClient(new URL(url).host, grpc.credentials.createInsecure(), options);
  t.after(() => client.close());
  return client;
}

const CLIENTS = {
  "grpc-js": (t, url, { signal, timeoutMs, request = "" } = {}) =>
    new Promise((resolve, reject) => {
      const options = timeoutMs ? { deadline: Date.now() + timeoutMs } : {};
      const call = stockClient(t, url).get(request, options, (error, value) =>
        error ? reject(error) : resolve(value),
      );
      signal?.addEventListener("abort", () => call.cancel());
    }),
  Connect: (t, baseUrl, options) => {
    const sessionManager = new Http2SessionManager(baseUrl);
    t.after(() => sessionManager.abort());
    return createClient(Stock, createGrpcTransport({ baseUrl, sessionManager })).get({}, options);
  },
};

const CALLERS_OWN =
  "INVALID_ARGUMENT NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED UNAUTHENTICATED";
const STATUSES = [
  ...["OK", ...CALLERS_OWN.split(" ")].map((name) => [name, SUCCESS]),
  ...["UNKNOWN", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "DEADLINE_EXCEEDED"].map((name) => [name, RETRIED]),
  ["RESOURCE_EXHAUSTED", RETRIED_BLAMELESS],
];

for (const [name, call] of Object.entries(CLIENTS)) {
  describe(name, () => {
    test("a call is judged by its status", async (t) => {
      for (const [status, expected] of STATUSES) {
        const { url } = await server(t, [status]);
        assert.deepEqual(await judge(() => call(t, url)), expected, status);
      }
    });

    test("a method that does not exist is as a 404", async (t) => {
      const { url } = await server(t, ["OK"], { path: "/shop.Stock/Other" });
      assert.deepEqual(await judge(() => call(t, url)), SUCCESS);
    });

    test("pushback sets the wait, and a negative one forbids a retry", async (t) => {
      const { url } = await server(t, ["UNAVAILABLE"], { pushback: "800" });
      const { policy } = manualPolicy(RETRY);
      const caller = new AbortController();
      const ended = rejectionOf(policy.execute(() => call(t, url), { signal: caller.signal }));
      assert.equal((await nextEvent(policy, "retry")).delayMs, 800);
      caller.abort();
      await ended;

      const forbidding = await server(t, ["UNAVAILABLE"], { pushback: "-1" });
      assert.deepEqual(await judge(() => call(t, forbidding.url)), ONE_FAILURE);
    });

    test("a call that is not idempotent is sent again only if it never left", async (t) => {
      const down = await refusedUrl();
      const { url } = await server(t, ["UNAVAILABLE"]);
      assert.deepEqual(await judge(() => call(t, down), { idempotent: false }), RETRIED);
      assert.deepEqual(await judge(() => call(t, url), { idempotent: false }), ONE_FAILURE);
    });

    test("the caller's cancellation and short deadline are not held against the server", async (t) => {
      const { url, calls } = await server(t, []);
      assert.deepEqual(await judge(() => call(t, url, { signal: abortOnArrival(calls) })), MISTAKE);
      assert.deepEqual(await judge(() => call(t, url, { timeoutMs: 20 })), RETRIED_BLAMELESS);
    });

    test("a cancellation after an abnormally long wait is a failure", async (t) => {
      const { url, calls } = await server(t, []);
      const { policy, clock } = manualPolicy(RETRY);
      const caller = new AbortController();
      const ended = rejectionOf(policy.execute(() => call(t, url, { signal: caller.signal })));
      await until(() => calls.length === 1);
      await clock.advance(3000);
      caller.abort();
      assert.deepEqual([(await ended).code, policy.snapshot().failedCalls], [grpc.status.CANCELLED, 1]);
    });

    test("lastGood does not serve a document after PERMISSION_DENIED", async (t) => {
      const { url } = await server(t, ["OK", "PERMISSION_DENIED"]);
      const documents = lastGood(manualPolicy(RETRY).policy);
      await documents.execute("a", () => call(t, url));
      await assert.rejects(
        documents.execute("a", () => call(t, url)),
        { code: grpc.status.PERMISSION_DENIED },
      );
    });
  });
}

test("a request that grpc-js cannot serialize is the caller's mistake", async (t) => {
  const { url } = await server(t, ["OK"]);
  assert.deepEqual(await judge(() => CLIENTS["grpc-js"](t, url, { request: 7 })), MISTAKE);
});

test("Connect's POST over HTTP/1.1 is sent again", async (t) => {
  for (const reply of [json(503, { code: "unavailable" }), reset]) {
    const { url } = await upstream(t, reply);
    const client = createClient(Stock, createConnectTransport({ baseUrl: url, httpVersion: "1.1" }));
    assert.deepEqual(await judge(() => client.get({})), RETRIED);
  }
});

test("the recipe retries, and cancels an attempt that times out", async (t) => {
  const { url, calls } = await server(t, ["UNAVAILABLE", undefined, "OK"]);
  const { policy, clock } = manualPolicy({ ...RETRY, timeLimiter: { timeoutDuration: "1m" } });
  const call = (await recipe("gRPC")).unary(policy, stockClient(t, url), "get")("42");
  await until(() => calls.length === 2);
  await clock.advance(60_000);
  await call;
  await until(() => calls[1].cancelled);
});
