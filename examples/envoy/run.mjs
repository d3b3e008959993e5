// A tour of an outage through Envoy: node examples/envoy/run.mjs [--serve]

import { setTimeout as sleep } from "node:timers/promises";
import { startExample } from "./example.mjs";

/** @param {string} text */
function onLog(text) {
  for (const [, line] of text.matchAll(/wasm log[^:]*: (.*)/g)) console.log(`    envoy: ${line}`);
}

const example = await startExample({ onLog });

/** @param {string} path */
async function get(path) {
  const response = await fetch(example.url + path);
  const error = response.headers.get("x-tripline-error");
  console.log(`  GET ${path} -> ${response.status}${error ? ` (${error})` : ""} ${await response.text()}`);
}

console.log("The backend fails twice, and the client never knows:");
example.fail(2);
await get("/flights");

console.log("It goes down. One breaker opens, and the other route falls back:");
example.fail(Number.POSITIVE_INFINITY);
for (const path of ["/flights", "/flights", "/recommendations"]) await get(path);

console.log("It comes back, and three probes close the breaker:");
example.fail(0);
await sleep(2_100);
for (let probe = 0; probe < 3; probe++) await get("/flights");

const stats = await (await fetch(`${example.admin}/stats/prometheus`)).text();
console.log(`From ${example.admin}/stats/prometheus:`);
for (const line of stats.match(/^(resilience4j_circuitbreaker_state|tripline_re\w+)\{.*\} [1-9]\d*$/gm)) {
  console.log(`  ${line}`);
}

if (process.argv.includes("--serve")) console.log(`Serving ${example.url}/flights until you press Ctrl-C.`);
else await example.stop();
