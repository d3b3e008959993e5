// examples/slow-backends, over real sockets. Slowness is the manual clock moving while a request is held.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { ManualClock } from "tripline";
import { createGateway } from "../../../examples/slow-backends/gateway.mjs";

async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function setUp(t, backend) {
  const clock = new ManualClock();
  const { server, policies } = createGateway(await listen(t, createServer(backend)), { clock });
  const url = await listen(t, server);
  const ask = async (route) => {
    const response = await fetch(url + route);
    await response.text();
    return response.headers.get("x-tripline-error") ?? response.status;
  };
  return { clock, ask, slow: policies.get("/slow"), fast: policies.get("/fast") };
}

const count = (answers, wanted) => answers.filter((answer) => answer === wanted).length;

test("of 200 requests, the slow half opens its breaker and the fast half is untouched", async (t) => {
  const { clock, ask, slow, fast } = await setUp(t, async ({ url }, response) => {
    if (url === "/slow") await clock.advance(501);
    response.end();
  });
  const answers = { "/slow": [], "/fast": [] };
  for (let pair = 0; pair < 100; pair++) {
    for (const route in answers) answers[route].push(await ask(route));
  }
  // No rate is judged before the fifth call.
  assert.deepEqual(answers["/slow"], [...Array(5).fill(200), ...Array(95).fill("CIRCUIT_BREAKER_OPEN")]);
  assert.equal(count(answers["/fast"], 200), 100);
  assert.deepEqual([slow.state, slow.snapshot().failureRate, fast.state], ["OPEN", 0, "CLOSED"]);
});

/** Sends 20 requests to a route that hangs, and lets it go when only `held` of them are unanswered. */
async function flood(t, route, held, prepare = () => {}) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const gateway = await setUp(t, async ({ url }, response) => {
    if (url === route) await released;
    response.end();
  });
  await prepare(gateway);
  const answers = [];
  const asked = Array.from({ length: 20 }, async () => answers.push(await gateway.ask(route)));
  while (answers.length < 20 - held) await sleep(5);
  const other = await gateway.ask(route === "/slow" ? "/fast" : "/slow");
  release();
  await Promise.all(asked);
  return { ...gateway, answers, other };
}

test("a half-open breaker refuses calls beyond its probes", async (t) => {
  const { answers, slow } = await flood(t, "/slow", 2, ({ slow, clock }) => {
    slow.transitionTo("OPEN");
    return clock.advance(10_001);
  });
  assert.deepEqual([count(answers, 200), count(answers, "CIRCUIT_BREAKER_OPEN")], [2, 18]);
  assert.equal(slow.state, "CLOSED");
});

for (const [kind, route, held] of [
  ["a plain cap", "/fast", 10],
  ["a cap with a queue", "/slow", 5],
]) {
  test(`${kind} keeps a hung back end from taking all 15 workers`, async (t) => {
    const { answers, other } = await flood(t, route, held);
    assert.deepEqual([count(answers, 200), count(answers, "BULKHEAD_FULL"), other], [held, 20 - held, 200]);
  });
}

test("the example runs as a program", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/slow-backends/gateway.mjs"]);
  assert.match(stdout, /^\/fast \w+ .*"ok"/m);
  assert.match(stdout, /^\/slow \w+ .*"CIRCUIT_BREAKER_OPEN"/m);
});
