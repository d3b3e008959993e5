// Replays tests/data/parity.json through Envoy and through Node's `policy.fetch`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { errorCode, Policy } from "tripline";
import { startProxy } from "./harness.mjs";

const { runs } = JSON.parse(readFileSync(new URL("../../data/parity.json", import.meta.url), "utf8"));
const proxy = await startProxy(Object.fromEntries(runs.map((run, index) => [`run${index}`, run.settings])));
after(proxy.finish);

function throughEnvoy(name, settings) {
  return async ({ replies, method }) => {
    const { status, code, text, seen } = await proxy.call(name, replies, { method });
    const gauges = await proxy.page(`/stats?filter=circuitbreaker_state.*name=${name}`);
    const state = settings.circuitBreaker ? gauges.match(/state=(\w+).*: 1$/m)?.[1].toUpperCase() : "CLOSED";
    // A last response that is passed on has an error code too, for the layers further out.
    const result = text === "upstream" ? status : (code ?? status);
    return { attempts: seen.length, result, state };
  };
}

function throughNode(name, settings) {
  const policy = new Policy(name, settings);
  return async ({ replies, method }) => {
    const { id, seen } = proxy.upstream.script(replies);
    const sent = policy.fetch(`http://${proxy.upstream.address}/${id}`, { method });
    const result = await sent.then((response) => response.text().then(() => response.status), errorCode);
    return { attempts: seen.length, result, state: policy.state };
  };
}

for (const [index, { name, settings, calls }] of runs.entries()) {
  const expected = calls.map(({ replies, status, code, state }) => ({
    attempts: replies.length,
    result: code ?? status,
    state,
  }));
  for (const host of [throughEnvoy, throughNode]) {
    test(`${name}: ${host.name}`, async () => {
      const [send, actual] = [host(`run${index}`, settings), []];
      for (const call of calls) {
        await sleep(call.pauseMs ?? 0);
        actual.push(await send(call));
      }
      assert.deepEqual(actual, expected);
    });
  }
}
