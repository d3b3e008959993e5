// Answers /N with N bytes.

import { createServer } from "node:http";

const bodies = {};
const server = createServer(({ url }, response) => {
  bodies[url] ??= Buffer.alloc(Number(url.slice(1)), "a");
  response.setHeader("content-type", "text/plain").end(bodies[url]);
});
server.listen(0, "127.0.0.1", () => process.send(server.address().port));
process.on("disconnect", () => process.exit());
