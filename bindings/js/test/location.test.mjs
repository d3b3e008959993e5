// examples/location, over real sockets, on a clock that jumps to each timer as it is set.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { promisify } from "node:util";
import { ManualClock } from "tripline";
import { BACKOFFS, locationClient } from "../../../examples/location/accounts.mjs";

class ImpatientClock extends ManualClock {
  setTimer(at, fire) {
    if (Number.isFinite(at)) setImmediate(() => this.advance(Math.max(0, at - this.now())));
    return super.setTimer(at, fire);
  }
}

/** Gives the answer, and the time at which each request arrived. */
async function locate(t, backoff, replies) {
  const clock = new ImpatientClock();
  const times = [];
  const server = createServer((_, response) => {
    response.writeHead(...(replies[times.length] ?? [200])).end('{"city":"Lisbon"}');
    times.push(clock.now());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = locationClient(`http://127.0.0.1:${server.address().port}`, BACKOFFS[backoff], { clock });
  t.after(() => client.close().then(() => server.close()));
  const answer = await client.locate("ann").catch((error) => error);
  return [answer.city ?? answer.message, times];
}

const UNAVAILABLE = "the location service is unavailable";
const DATED = { date: "Mon, 01 Jan 2024 00:00:00 GMT", "retry-after": "Mon, 01 Jan 2024 00:00:30 GMT" };
const busy = [503, { "retry-after": "20" }];

for (const [name, backoff, replies, expected] of [
  ["waits for Retry-After in seconds", "exponential", [busy], ["Lisbon", [0, 20_000]]],
  ["waits for Retry-After as a date", "exponential", [[503, DATED]], ["Lisbon", [0, 30_000]]],
  ["gives up after three tries", "fixed", [busy, busy, busy], [UNAVAILABLE, [0, 20_000, 40_000]]],
  ["backs off a fixed 10s on any 5xx", "fixed", [[501], [500]], ["Lisbon", [0, 10_000, 20_000]]],
  ["backs off exponentially", "exponential", [[500], [502], [507]], [UNAVAILABLE, [0, 1_000, 3_000]]],
  ["does not retry a 404", "fixed", [[404]], ["the location service answered 404", [0]]],
  [
    "waits before it follows a redirect",
    "fixed",
    [[307, { location: "/elsewhere", "retry-after": "5" }]],
    ["Lisbon", [0, 5_000]],
  ],
]) {
  test(`the account service ${name}`, async (t) =>
    assert.deepEqual(await locate(t, backoff, replies), expected));
}

test("the example runs as a program", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/location/accounts.mjs"]);
  assert.equal(stdout.match(/^(busy|dated|moved): Lisbon/gm).length, 3);
  assert.match(stdout, /^down: the location service is unavailable/m);
});
