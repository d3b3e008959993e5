// Envoy with tripline.yaml, in front of a backend that can be made to fail.

import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { generate, launch } from "./envoy.mjs";

/**
 * Serves /flights and /recommendations at `url`. After `fail(n)` the backend answers n requests with 503.
 * @param {{ port?: number, adminPort?: number, onLog?: (text: string) => void, edit?: (bootstrap: object) => void }} options
 */
export async function startExample({ port, adminPort, onLog, edit } = {}) {
  let failures = 0;
  const backend = createServer((request, response) => {
    if (failures-- > 0) response.writeHead(503).end("down");
    else response.end(JSON.stringify({ from: request.url }));
  });
  await once(backend.listen(0, "127.0.0.1").unref(), "listening");
  const address = `127.0.0.1:${backend.address().port}`;

  const file = fileURLToPath(new URL("tripline.yaml", import.meta.url));
  const routes = [`/flights=amadeus@${address}`, `/recommendations=recommendations@${address}`];
  const bootstrap = generate(file, routes, { port, adminPort });
  edit?.(bootstrap);
  const envoy = await launch(bootstrap, { onLog });
  return {
    url: envoy.url,
    admin: envoy.admin,
    /** @param {number} count */
    fail(count) {
      failures = count;
    },
    async stop() {
      await envoy.stop();
      backend.close();
    },
  };
}
