// The streaming service under chaos, with and without tripline.
// CHAOS_SEED chooses the faults. CHAOS_RESULTS names a folder to keep the runs in, for chart.py.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { runExperiment } from "./experiment.mjs";
import { assertChargedOnce } from "./ledger.mjs";
import { startStreaming } from "./support.mjs";

const { CHAOS_SEED = "1", CHAOS_RESULTS } = process.env;

async function run(t, service, name) {
  const results = await runExperiment(service, CHAOS_SEED);
  t.diagnostic(results.faults.map(({ upstream, kind }) => `${upstream} ${kind}`).join(", "));
  t.diagnostic(JSON.stringify(results.figures));
  if (CHAOS_RESULTS) {
    mkdirSync(CHAOS_RESULTS, { recursive: true });
    writeFileSync(`${CHAOS_RESULTS}/${name}.json`, JSON.stringify(results));
  }
  return results;
}

test("with tripline, the service meets its four measures of success", async (t) => {
  const service = await startStreaming(t);
  const { figures, accepted } = await run(t, service, "with");

  assert.ok(figures.recoveryMs < 120_000, "it recovers within 2 minutes");
  assert.equal(figures.bystandersFailed, 0, "no failure spreads to the other routes");
  // A stall of the machine itself can time out a few healthy calls.
  assert.ok(figures.bystandersServed > 0.8, "the other routes give real answers");
  assert.ok(figures.fallbacks > 0 && figures.fallbacksFailed / figures.fallbacks < 0.05, "fallbacks succeed");
  assert.ok(figures.peakCapacity > 0 && figures.peakCapacity < 0.7, "under 70% of capacity is in use");
  assert.ok((await service.metric(/^tripline_refusals_total.*CIRCUIT_BREAKER_OPEN/)) > 0, "breakers opened");
  await assertChargedOnce(service, accepted);
});

test("without tripline, one upstream takes the whole service down", async (t) => {
  const service = await startStreaming(t, new URL("unprotected.mjs", import.meta.url));
  const { figures } = await run(t, service, "without");

  assert.equal(figures.peakCapacity, 1, "every worker is taken");
  assert.ok(figures.bystandersFailed > 0, "routes with healthy upstreams fail");
});
