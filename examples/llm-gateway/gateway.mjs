// Streams completions from OpenAI, or from Anthropic when OpenAI is down or its tokens for the minute are used up.
// The SDKs read their keys and base URLs from the environment. `node demo.mjs` runs it against stand-ins.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { Failover, httpReply } from "tripline";

const MAX_TOKENS = 500;
const openai = new OpenAI({ maxRetries: 0 });
const anthropic = new Anthropic({ maxRetries: 0 });

async function* fromOpenai(messages, { signal, settle }) {
  const request = { model: "gpt-4o-mini", messages, max_completion_tokens: MAX_TOKENS };
  const streaming = { stream: true, stream_options: { include_usage: true } };
  for await (const chunk of await openai.chat.completions.create({ ...request, ...streaming }, { signal })) {
    if (chunk.usage) settle(chunk.usage.total_tokens);
    if (chunk.choices[0]?.delta.content) yield chunk.choices[0].delta.content;
  }
}

async function* fromAnthropic(messages, { signal, settle }) {
  const request = { model: "claude-haiku-4-5", messages, max_tokens: MAX_TOKENS, stream: true };
  let inputTokens = 0;
  for await (const event of await anthropic.messages.create(request, { signal })) {
    if (event.type === "message_start") inputTokens = event.message.usage.input_tokens;
    if (event.type === "message_delta") settle(inputTokens + event.usage.output_tokens);
    if (event.delta?.text) yield event.delta.text;
  }
}

// Each provider gets these limits for itself.
const settings = {
  preset: "llm",
  costLimiter: { limitForPeriod: 20_000, limitRefreshPeriod: "1m" },
  bulkhead: { maxConcurrentCalls: 8, queueCapacity: 100 },
};
export const llm = new Failover("llm", { openai: fromOpenai, anthropic: fromAnthropic }, settings, {
  logger: console,
});

/** POST a prompt. Calls to `/batch` wait behind all others. */
export const gateway = createServer(async (request, response) => {
  const caller = new AbortController();
  response.on("close", () => caller.abort());
  try {
    const content = await text(request);
    const tokens = await llm.stream((attempt) => attempt.target([{ role: "user", content }], attempt), {
      signal: caller.signal,
      cost: content.length / 4 + MAX_TOKENS,
      priority: request.url === "/batch" ? "low" : "high",
    });
    await pipeline(tokens, response);
  } catch (error) {
    const { status, headers, body } = httpReply(error) ?? { status: 502 };
    if (!response.headersSent) response.writeHead(status, headers).end(body);
  }
});
