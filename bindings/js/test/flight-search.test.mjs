// The flight-search example: its demo, and its client with the real waits on the manual clock.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { promisify } from "node:util";
import { ManualClock } from "tripline";
import { createFlightClient } from "../../../examples/flight-search/client.mjs";
import { startUpstream } from "../../../examples/flight-search/upstream.mjs";
import { rejectionOf } from "./manual.mjs";

async function setUp(t) {
  const [clock, times, quiet] = [new ManualClock(), [], () => {}];
  const upstream = await startUpstream((reply) => {
    times.push(clock.now());
    if (reply === "hang") clock.advance(10_000);
  });
  t.after(upstream.close);
  const client = await createFlightClient(upstream.url, {
    clock,
    logger: { info: quiet, warn: quiet, error: quiet },
  });
  client.registry.get("amadeus").on("retry", ({ delayMs }) => clock.advance(delayMs));
  return { clock, times, upstream, client, search: () => client.searchFlights("FRA", "JFK") };
}

test("it waits 1s and 2s, gives up, opens, and closes after three probes", async (t) => {
  const { clock, times, upstream, client, search } = await setUp(t);
  upstream.script(503, 504, 503, 503, 503);
  assert.equal((await rejectionOf(search())).code, "SERVICE_UNAVAILABLE");
  assert.deepEqual(times, [0, 1000, 3000]);
  assert.equal((await rejectionOf(search())).code, "CIRCUIT_BREAKER_OPEN");
  assert.equal((await rejectionOf(client.fareRules("Y"))).code, "CIRCUIT_BREAKER_OPEN");
  assert.equal(times.length, 5);
  await clock.advance(10_001);
  for (const state of ["HALF_OPEN", "HALF_OPEN", "CLOSED"]) {
    assert.equal((await search()).length, 2);
    assert.equal(client.registry.get("amadeus").state, state);
  }
});

test("it cancels an attempt after 10s, and retries neither 401 nor 500", async (t) => {
  const { times, upstream, search } = await setUp(t);
  upstream.script("hang", "hang", "hang", 401, 500);
  assert.equal((await rejectionOf(search())).code, "TIMEOUT");
  assert.deepEqual(times, [0, 11_000, 23_000]);
  assert.equal((await rejectionOf(search())).message, "HTTP 401");
  assert.equal((await rejectionOf(search())).code, "UNKNOWN");
  assert.equal(times.length, 5);
});

test("the demo shows retries, Retry-After, a timeout, refusals and recovery", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/flight-search/demo.mjs"]);
  const story = [
    "retry in 400ms",
    "retry in 2s",
    "timed out",
    "CLOSED to OPEN",
    "come back in",
    "HALF_OPEN to CLOSED",
  ];
  assert.match(stdout, new RegExp(story.join("[^]*")));
});
