// A flight API on loopback that misbehaves to order.

import { once } from "node:events";
import { createServer } from "node:http";

const FLIGHTS = JSON.stringify([{ flight: "LH 400" }, { flight: "UA 961" }]);

/** `script(...replies)` queues statuses, `{ status, retryAfter }` or "hang". After them, it answers 200. */
export async function startUpstream(onRequest = () => {}) {
  const replies = [];
  const server = createServer((_request, response) => {
    const reply = replies.shift() ?? 200;
    onRequest(reply);
    if (reply === "hang") return;
    const { status = reply, retryAfter } = reply;
    response.writeHead(status, retryAfter ? { "retry-after": retryAfter } : {});
    response.end(status === 200 ? FLIGHTS : "");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    script: (...next) => replies.splice(0, replies.length, ...next),
    close: () => server.close().closeAllConnections(),
  };
}
