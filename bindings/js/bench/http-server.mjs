// Answers /whole/N with N bytes, /late/N with N bytes a turn after the headers, and /events/N with N events.

import { createServer } from "node:http";

const EVENT = `data: ${JSON.stringify({ choices: [{ index: 0, delta: { content: "word" } }] })}\n\n`;

const bodies = {};
const server = createServer(({ url }, response) => {
  const [, kind, count] = url.split("/");
  bodies[url] ??= Buffer.from((kind === "events" ? EVENT : "a").repeat(Number(count)));
  response.setHeader("content-type", kind === "events" ? "text/event-stream" : "text/plain");
  if (kind === "late") {
    response.flushHeaders();
    setImmediate(() => response.end(bodies[url]));
  } else {
    response.end(bodies[url]);
  }
});
server.listen(0, "127.0.0.1", () => process.send(server.address().port));
process.on("disconnect", () => process.exit());
