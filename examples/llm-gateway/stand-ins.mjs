// Local servers that stream as the APIs of OpenAI and Anthropic do. Set a stand-in's `trouble` to break it.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const OVERLOADED = { type: "error", error: { type: "overloaded_error", message: "Overloaded" } };
const USAGE = { input_tokens: 12, output_tokens: 30 };

const data = (value) => `data: ${JSON.stringify(value)}\n\n`;
const event = (value) => `event: ${value.type}\n${data(value)}`;

const OPENAI = {
  start: data({ choices: [{ delta: { role: "assistant", content: "" } }] }),
  token: (content) => data({ choices: [{ delta: { content } }] }),
  error: data({ error: { type: "server_error", message: "The server had an error" } }),
  end: `${data({ choices: [], usage: { total_tokens: USAGE.input_tokens + USAGE.output_tokens } })}data: [DONE]\n\n`,
};

const ANTHROPIC = {
  start: event({ type: "message_start", message: { usage: { ...USAGE, output_tokens: 1 } } }),
  token: (text) => event({ type: "content_block_delta", index: 0, delta: { type: "text_delta", text } }),
  error: event(OVERLOADED),
  end: event({ type: "message_delta", delta: {}, usage: USAGE }) + event({ type: "message_stop" }),
};

/** `trouble` is a status, "reset", "error before the first token", "reset after the first token" or a promise to await. */
async function standIn(name, format) {
  const provider = { trouble: undefined, prompts: [] };
  const server = createServer(async (request, response) => {
    provider.prompts.push((await json(request)).messages[0].content);
    const trouble = await provider.trouble;
    if (trouble === "reset") return response.destroy();
    if (typeof trouble === "number") return response.writeHead(trouble).end(JSON.stringify(OVERLOADED));
    response.writeHead(200, { "content-type": "text/event-stream" }).write(format.start);
    if (trouble === "error before the first token") return response.end(format.error);
    response.write(format.token("Hello from "), () => {
      if (trouble === "reset after the first token") response.socket.end();
      else response.end(format.token(name) + format.end);
    });
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(provider, { url: `http://127.0.0.1:${server.address().port}` });
}

/** Starts both, and points the SDKs at them. Import the gateway afterwards. */
export async function startStandIns() {
  const openai = await standIn("OpenAI", OPENAI);
  const anthropic = await standIn("Anthropic", ANTHROPIC);
  Object.assign(process.env, {
    OPENAI_BASE_URL: openai.url,
    OPENAI_API_KEY: "dummy",
    ANTHROPIC_BASE_URL: anthropic.url,
    ANTHROPIC_API_KEY: "dummy",
  });
  return { openai, anthropic };
}
