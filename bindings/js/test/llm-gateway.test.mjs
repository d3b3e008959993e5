// The example, with the real SDKs against its stand-ins.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { startStandIns } from "../../../examples/llm-gateway/stand-ins.mjs";
import { listen, until } from "./support.mjs";

let started = 0;

/** A gateway and providers of the test's own. */
async function start(t) {
  for (const level of ["info", "warn", "error"]) t.mock.method(console, level, () => {});
  const providers = await startStandIns();
  const { gateway, llm } = await import(`../../../examples/llm-gateway/gateway.mjs?${++started}`);
  const url = await listen(t, gateway);
  const post = (body = "Hi", path = "/") => fetch(url + path, { method: "POST", body });
  return { ...providers, llm, post, ask: async (...request) => (await post(...request)).text() };
}

for (const trouble of [500, 503, 529, 429, 401, "reset", "error before the first token"]) {
  test(`each provider in turn is broken by ${trouble}, and the other answers`, async (t) => {
    const { openai, anthropic, ask } = await start(t);
    assert.equal(await ask(), "Hello from OpenAI");
    openai.trouble = trouble;
    for (let call = 0; call < 10; call++) assert.equal(await ask(), "Hello from Anthropic");
    openai.trouble = undefined;
    anthropic.trouble = trouble;
    for (let call = 0; call < 10; call++) assert.equal(await ask(), "Hello from OpenAI");
  });
}

test("a stream that breaks after its first token is not sent again", async (t) => {
  const { openai, anthropic, ask, llm } = await start(t);
  openai.trouble = "reset after the first token";
  await assert.rejects(ask());
  assert.deepEqual([openai.prompts.length, anthropic.prompts.length], [1, 0]);
  assert.equal(llm.policy("openai").snapshot().concurrentCalls, 0);
});

test("the estimate of tokens is settled with the real usage, and a spent limit sends calls to the other", async (t) => {
  const { ask, llm } = await start(t);
  await ask("Hi");
  assert.equal(llm.policy("openai").snapshot().availableCost, 20_000 - 42);
  assert.equal(await ask("x".repeat(4 * 19_490)), "Hello from Anthropic");
  assert.equal(llm.policy("anthropic").snapshot().availableCost, 20_000 - 42);
});

test("an interactive call goes ahead of the batch calls that wait", async (t) => {
  const { openai, anthropic, ask, llm } = await start(t);
  let release;
  openai.trouble = new Promise((resolve) => {
    release = resolve;
  });
  anthropic.trouble = openai.trouble;
  const batch = Array.from({ length: 30 }, () => ask("batch", "/batch"));
  const queuedAt = (name) => llm.policy(name).snapshot().queuedCalls;
  await until(() => queuedAt("openai") + queuedAt("anthropic") === 16);
  const interactive = ask("interactive");
  await until(() => openai.prompts.includes("interactive"));
  release();
  assert.ok((await Promise.all([interactive, ...batch])).every((text) => text.startsWith("Hello from")));
});

test("when both providers refuse, the client is told so", async (t) => {
  const { post, llm } = await start(t);
  for (const name of ["openai", "anthropic"]) llm.policy(name).transitionTo("FORCED_OPEN");
  const response = await post();
  assert.deepEqual(
    [response.status, response.headers.get("x-tripline-error")],
    [503, "CIRCUIT_BREAKER_OPEN"],
  );
});

test("the demo runs", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/llm-gateway/demo.mjs"]);
  assert.match(
    stdout,
    /well: Hello from OpenAI\n.*OpenAI is down: Hello from Anthropic\n.*down: Hello from OpenAI/s,
  );
});
