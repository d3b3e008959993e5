import { mock, test } from "node:test";
import * as tripline from "tripline";
import { testFakeTimers } from "../common/fake-timers.mjs";

const settle = () => new Promise(setImmediate);

testFakeTimers(tripline, test, {
  install: () => mock.timers.enable({ apis: ["setTimeout", "Date"] }),
  uninstall: () => mock.timers.reset(),
  async advance(ms) {
    await settle();
    mock.timers.tick(ms);
    await settle();
  },
});
