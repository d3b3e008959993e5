// Sends the gateway a prompt while each provider in turn is overloaded.

import { once } from "node:events";
import { startStandIns } from "./stand-ins.mjs";

const { openai, anthropic } = await startStandIns();
const { gateway } = await import("./gateway.mjs");
await once(gateway.listen(0, "127.0.0.1").unref(), "listening");

async function ask(situation) {
  const response = await fetch(`http://127.0.0.1:${gateway.address().port}`, { method: "POST", body: "Hi" });
  console.log(`${situation}: ${await response.text()}`);
}

await ask("Both are well");
openai.trouble = 503;
await ask("OpenAI is down");
openai.trouble = undefined;
anthropic.trouble = 529;
await ask("Anthropic is down");
process.exit();
