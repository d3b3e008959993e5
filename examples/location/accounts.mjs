// An account service's client of a location service that sends `Retry-After`. `node accounts.mjs` shows it.

import { once } from "node:events";
import { createServer } from "node:http";
import { fileURLToPath } from "node:url";
import { Policy } from "tripline";
import { interceptor } from "tripline/undici";
import { Agent, fetch } from "undici";

/** The waits when the server names none. Where it does, the longer of the two is kept. */
export const BACKOFFS = {
  fixed: { waitDuration: "10s" },
  exponential: { waitDuration: "1s", exponentialBackoffMultiplier: 2, maxWaitDuration: "10s" },
};

export function locationClient(baseUrl, backoff, options) {
  const policy = new Policy(
    "location",
    { retry: { maxAttempts: 3, retryStatuses: ["5xx"], ...backoff } },
    options,
  );
  // The interceptor sees each hop, so it can wait out a redirect's `Retry-After` before fetch follows it.
  const dispatcher = new Agent().compose(interceptor(policy));

  async function locate(account) {
    const response = await fetch(`${baseUrl}/locations/${encodeURIComponent(account)}`, { dispatcher });
    if (response.ok) return response.json();
    await response.body?.cancel();
    const problem = response.status >= 500 ? "is unavailable" : `answered ${response.status}`;
    throw new Error(`the location service ${problem}`);
  }
  return { locate, close: () => dispatcher.close() };
}

async function demonstrate() {
  const inSeconds = (seconds) => new Date(Date.now() + seconds * 1000).toUTCString();
  const replies = {
    "/locations/busy": [() => [503, { "retry-after": "2" }]],
    "/locations/dated": [() => [503, { "retry-after": inSeconds(2) }]],
    "/locations/moved": [() => [307, { "retry-after": "1", location: "/elsewhere" }]],
    "/locations/down": Array(3).fill(() => [500]),
  };
  const server = createServer(({ url }, response) => {
    response.writeHead(...(replies[url]?.shift()?.() ?? [200])).end(JSON.stringify({ city: "Lisbon" }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  const { locate, close } = locationClient(url, BACKOFFS.exponential, { logger: console });

  const started = performance.now();
  await Promise.all(
    ["busy", "dated", "moved", "down"].map(async (account) => {
      const answer = await locate(account).catch((error) => error);
      const seconds = ((performance.now() - started) / 1000).toFixed(1);
      console.log(`${account}: ${answer.city ?? answer.message}, after ${seconds}s`);
    }),
  );
  await close();
  server.close();
}

if (process.argv[1] === fileURLToPath(import.meta.url)) await demonstrate();
