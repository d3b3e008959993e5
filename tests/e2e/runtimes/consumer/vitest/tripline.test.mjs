import * as tripline from "tripline";
import { expect, test, vi } from "vitest";
import { testFakeTimers } from "../common/fake-timers.mjs";
import { runScenario } from "../common/scenario.mjs";

test("a breaker, a retry and a timeout", async () => {
  expect(await runScenario(tripline)).toEqual(JSON.parse(process.env.EXPECTED));
});

testFakeTimers(tripline, test, {
  install: () => vi.useFakeTimers(),
  uninstall: () => vi.useRealTimers(),
  advance: (ms) => vi.advanceTimersByTimeAsync(ms),
});
