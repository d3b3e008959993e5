// Takes the flight-search client through a bad day, and prints a timeline.

import { setTimeout as sleep } from "node:timers/promises";
import { createFlightClient } from "./client.mjs";
import { startUpstream } from "./upstream.mjs";

const started = performance.now();

function print(who, text) {
  const seconds = ((performance.now() - started) / 1000).toFixed(2);
  console.log(`${seconds.padStart(6)}s  ${who.padEnd(9)} ${text}`);
}

const upstream = await startUpstream((reply) => {
  const retryAfter = reply.retryAfter ? `, Retry-After: ${reply.retryAfter}` : "";
  print("upstream", reply === "hang" ? "does not answer" : `${reply.status ?? reply}${retryAfter}`);
});
const log = (text) => text.startsWith("amadeus") && print("tripline", text);
const client = await createFlightClient(upstream.url, {
  profiles: ["demo"],
  logger: { info: log, warn: log, error: log },
});

async function search() {
  try {
    print("caller", `got ${(await client.searchFlights("FRA", "JFK")).length} flights`);
  } catch (error) {
    print(
      "caller",
      `got ${error.code}${error.retryAfterMs ? `, come back in ${error.retryAfterMs} ms` : ""}`,
    );
    return error;
  }
}

async function scene(title, replies, searches = 1) {
  console.log(`\n${title}`);
  upstream.script(...replies);
  let lastError;
  for (let count = 0; count < searches; count++) lastError = await search();
  return lastError;
}

await scene("The upstream is healthy.", [], 5);
await scene("It stumbles twice. The waits double.", [503, 504]);
await scene("It asks for a pause, which is longer than the backoff.", [{ status: 503, retryAfter: 2 }]);
await scene("It hangs. The attempt is cancelled after a second.", ["hang"]);
await scene("It goes down. Half of the last ten attempts have now failed.", [503, 503, 503]);
const refusal = await scene("The open breaker refuses calls at once, and the upstream gets a rest.", [], 3);
await sleep(refusal.retryAfterMs + 10);
await scene("It is back. Three probes succeed, and the breaker closes.", [], 3);
upstream.close();
