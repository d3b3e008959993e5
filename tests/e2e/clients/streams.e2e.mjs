// The streams of openai, Anthropic, the AI SDK and gRPC under a policy, and the recipe in the docs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { promisify } from "node:util";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import grpc from "@grpc/grpc-js";
import { streamText } from "ai";
import OpenAI from "openai";
import { errorCode } from "tripline";
import {
  failing,
  manualPolicy,
  RETRY,
  recipe,
  rejectionOf,
  reset,
  silence,
  until,
  upstream,
  windowOf,
} from "./support.mjs";

const SETTINGS = { ...RETRY, bulkhead: { maxConcurrentCalls: 1 } };
const PROMPT = {
  model: "small",
  max_tokens: 9,
  messages: [{ role: "user", content: "Hello" }],
  stream: true,
};

const data = (value) => `data: ${JSON.stringify(value)}\n\n`;
const named = (event) => `event: ${event.type}\n${data(event)}`;
const chatChunk = (content) => data({ id: "1", choices: [{ index: 0, delta: { content } }] });
const LAST_CHAT_CHUNK = `${data({ id: "1", choices: [{ index: 0, delta: {}, finish_reason: "stop" }] })}data: [DONE]\n\n`;
const CHAT_ERROR = data({ error: { type: "server_error", message: "Overloaded" } });

/** Sends these events, and leaves the stream open. */
const events =
  (...texts) =>
  (response) =>
    response.writeHead(200, { "content-type": "text/event-stream" }).write(texts.join(""));

const SDKS = {
  openai: {
    open: (baseURL, signal) =>
      new OpenAI({ baseURL, apiKey: "dummy", maxRetries: 0 }).chat.completions.create(PROMPT, { signal }),
    textOf: (chunk) => chunk.choices[0].delta.content,
    word: chatChunk,
    last: LAST_CHAT_CHUNK,
    overloaded: CHAT_ERROR,
  },
  Anthropic: {
    open: (baseURL, signal) =>
      new Anthropic({ baseURL, apiKey: "dummy", maxRetries: 0 }).messages.create(PROMPT, { signal }),
    textOf: (event) => event.delta?.text,
    word: (text) => named({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } }),
    last: named({ type: "message_stop" }),
    overloaded: named({ type: "error", error: { type: "overloaded_error", message: "Overloaded" } }),
  },
  "the AI SDK": {
    open(baseURL, abortSignal) {
      const model = createOpenAI({ baseURL, apiKey: "dummy" }).chat("small");
      return streamText({ model, prompt: "Hello", maxRetries: 0, abortSignal, onError() {} }).fullStream;
    },
    textOf: (part) => part.text,
    word: chatChunk,
    last: LAST_CHAT_CHUNK,
    overloaded: CHAT_ERROR,
  },
};

for (const [name, { open, textOf, word, last, overloaded }] of Object.entries(SDKS)) {
  /** Reads a completion, and calls `onWord` after each word. It leaves the loop if that gives true. */
  async function complete(policy, url, onWord, options) {
    let text = "";
    for await (const item of await policy.stream(({ signal }) => open(url, signal), options)) {
      if (!textOf(item)) continue;
      text += textOf(item);
      if (onWord() === true) break;
    }
    return text;
  }

  test(`${name}: a bad status or an error event is retried before the first word`, async (t) => {
    const { url, requests } = await upstream(t, failing(503), events(overloaded), events(word("Hi")));
    const { policy } = manualPolicy(SETTINGS);
    const text = await complete(policy, url, () => requests[2].response.end(last));
    assert.deepEqual([text, windowOf(policy), policy.snapshot().concurrentCalls], ["Hi", [3, 2], 0]);
    await until(() => requests[1].isClosed);
  });

  test(`${name}: a later error event or a reset is one failure, and is not retried`, async (t) => {
    for (const spoil of [(response) => response.end(overloaded), reset]) {
      const { url, requests } = await upstream(t, events(word("Hi")));
      const { policy } = manualPolicy(SETTINGS);
      await Promise.allSettled([complete(policy, url, () => spoil(requests[0].response))]);
      assert.deepEqual(
        [requests.length, windowOf(policy), policy.snapshot().concurrentCalls],
        [1, [1, 1], 0],
      );
    }
  });

  test(`${name}: leaving the loop, an abort and a stall each stop the generation`, async (t) => {
    const { url, requests } = await upstream(t, events(word("Hi")));
    const { policy, clock } = manualPolicy(SETTINGS);
    const caller = new AbortController();
    assert.equal(await complete(policy, url, () => true), "Hi");
    assert.equal(await rejectionOf(complete(policy, url, () => caller.abort("left"), caller)), "left");
    assert.equal(errorCode(await rejectionOf(complete(policy, url, () => clock.advance(30_000)))), "TIMEOUT");
    await until(() => requests.every(({ isClosed }) => isClosed));
    assert.deepEqual([windowOf(policy), policy.snapshot().concurrentCalls], [[3, 1], 0]);
  });
}

test("the caller's signal stops an openai stream after execute has resolved", async (t) => {
  const { url, requests } = await upstream(t, events(chatChunk("Hi")));
  const caller = new AbortController();
  const stream = await manualPolicy(SETTINGS).policy.execute(
    ({ signal }) => SDKS.openai.open(url, signal),
    caller,
  );
  const chunks = stream[Symbol.asyncIterator]();
  await chunks.next();
  gc();
  caller.abort();
  await until(() => requests[0].isClosed);
  assert.equal((await chunks.next()).done, true);
});

test("with policy.fetch as an SDK's fetch, a timeout keeps its code", async (t) => {
  for (const send of [
    (options) => new OpenAI(options).chat.completions.create(PROMPT),
    (options) => new Anthropic(options).messages.create(PROMPT),
  ]) {
    const { url, requests } = await upstream(t, silence);
    const { policy, clock } = manualPolicy({ timeLimiter: { timeoutDuration: "1s" } });
    const failure = rejectionOf(
      send({ baseURL: url, apiKey: "dummy", maxRetries: 0, fetch: policy.fetch.bind(policy) }),
    );
    await until(() => requests.length === 1);
    await clock.advance(1000);
    assert.equal(errorCode(await failure), "TIMEOUT");
  }
});

test("a gRPC server stream is retried before its first message, and cancelled when the loop is left", async (t) => {
  const calls = [];
  const watch = (call) =>
    calls.push(call) === 1 ? call.emit("error", { code: grpc.status.UNAVAILABLE }) : call.write("in stock");
  const server = new grpc.Server();
  server.register("/shop.Stock/Watch", watch, Buffer.from, String, "serverStream");
  const port = await promisify(server.bindAsync.bind(server))(
    "127.0.0.1:0",
    grpc.ServerCredentials.createInsecure(),
  );
  const options = { "grpc.enable_retries": 0, "grpc.enable_http_proxy": 0 };
  const client = new grpc.Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), options);
  t.after(() => client.close() ?? server.forceShutdown());

  const { policy } = manualPolicy(SETTINGS);
  const open = () => client.makeServerStreamRequest("/shop.Stock/Watch", Buffer.from, String, "42");
  for await (const message of await policy.stream(open)) {
    assert.equal(message, "in stock");
    break;
  }
  await until(() => calls[1].cancelled);
  assert.deepEqual([windowOf(policy), policy.snapshot().concurrentCalls], [[2, 1], 0]);
});

test("the recipe for a streamed completion survives an overloaded provider", async (t) => {
  const reply = [
    200,
    { "content-type": "text/event-stream" },
    chatChunk("Hi") + chatChunk("!") + LAST_CHAT_CHUNK,
  ];
  const { url, requests } = await upstream(t, failing(529), reply);
  Object.assign(process.env, { OPENAI_BASE_URL: url, OPENAI_API_KEY: "dummy" });
  const { answer } = await recipe("A streamed completion", "docs/streams.md");
  let text = "";
  for await (const word of answer("Hello")) text += word;
  assert.deepEqual([text, requests.length], ["Hi!", 2]);
});
