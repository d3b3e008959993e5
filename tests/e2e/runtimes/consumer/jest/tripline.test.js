const tripline = require("tripline");
const { testFakeTimers } = require("../common/fake-timers.cjs");
const { runScenario } = require("../common/scenario.cjs");

test("a breaker, a retry and a timeout", async () => {
  expect(await runScenario(tripline)).toEqual(JSON.parse(process.env.EXPECTED));
});

testFakeTimers(tripline, test, {
  install: () => jest.useFakeTimers(),
  uninstall: () => jest.useRealTimers(),
  advance: (ms) => jest.advanceTimersByTimeAsync(ms),
});
