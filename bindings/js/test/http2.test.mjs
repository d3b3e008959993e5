// Discarded responses over HTTP/2, whose servers close a connection on which many streams are reset.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http2";
import { test } from "node:test";
import { interceptor } from "tripline/undici";
import { H2CClient } from "undici";
import { manualPolicy } from "./manual.mjs";
import { RETRY, until } from "./support.mjs";

const CLIENTS = {
  "the interceptor": (policy, url, client) => fetch(url, { dispatcher: client.compose(interceptor(policy)) }),
  "policy.fetch": (policy, url, dispatcher) => policy.fetch(url, { dispatcher }),
};

/** Gives the stream of a 503 whose body has not begun, once the retry has been answered. */
async function discardedStream(t, send) {
  const streams = [];
  const server = createServer().on("stream", (stream) => {
    const isFirst = streams.push(stream.on("error", () => {})) === 1;
    stream.respond({ ":status": isFirst ? 503 : 200 });
    if (!isFirst) stream.end("ok");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const client = new H2CClient(url);
  t.after(() => client.destroy().then(() => server.close()));
  assert.equal(await (await send(manualPolicy(RETRY).policy, url, client)).text(), "ok");
  return streams[0];
}

for (const [name, send] of Object.entries(CLIENTS)) {
  test(`${name} does not reset a discarded response at once, but does if it proves long`, async (t) => {
    const { setTimeout } = globalThis;
    t.mock.method(globalThis, "setTimeout", (fire, delay, ...rest) =>
      setTimeout(fire, delay && 3_600_000, ...rest).unref(),
    );
    const stream = await discardedStream(t, send);
    assert.equal(stream.closed, false);
    stream.write(Buffer.alloc(100_000));
    await until(() => stream.closed);
  });

  test(`${name} resets a discarded response that does not end`, async (t) => {
    const stream = await discardedStream(t, send);
    await until(() => stream.closed);
  });
}
