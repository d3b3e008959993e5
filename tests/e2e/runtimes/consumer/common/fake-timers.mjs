// The same tests for each test runner's fake timers. The waits are hours long, so real time cannot pass them.

import assert from "node:assert/strict";

const HOUR = 3_600_000;
const hang = () => new Promise(() => {});

export function testFakeTimers({ Policy, errorCode }, test, { install, advance, uninstall }) {
  const withFakeTimers = async (body) => {
    install();
    try {
      await body();
    } finally {
      uninstall();
    }
  };

  // Made before the timers are faked and shared by the tests, as in an application's own module.
  const retry = new Policy("retry", { retry: { maxAttempts: 3, waitDuration: "1h" } });
  const timeout = new Policy("timeout", { timeLimiter: { timeoutDuration: "1h" } });

  test("fake timers drive the backoff", () =>
    withFakeTimers(async () => {
      let attempts = 0;
      const result = retry.execute(async () => {
        if (++attempts < 3) throw new Error("down");
        return "up";
      });
      await advance(HOUR / 2);
      assert.equal(attempts, 1);
      await advance(HOUR);
      assert.equal(attempts, 2);
      await advance(2 * HOUR);
      assert.equal(attempts, 3);
      assert.equal(await result, "up");
    }));

  test("fake timers drive the timeout, however often they are swapped for real ones", async () => {
    for (let round = 0; round < 3; round++) {
      assert.equal(await timeout.execute(async () => "real"), "real");
      await withFakeTimers(async () => {
        let code;
        timeout.execute(hang).catch((error) => {
          code = errorCode(error);
        });
        await advance(HOUR - 60_000);
        assert.equal(code, undefined);
        await advance(60_001);
        assert.equal(code, "TIMEOUT");
        assert.equal(await timeout.execute(async () => "fake"), "fake");
      });
    }
  });

  test("real timers work again afterwards", async () => {
    const brief = new Policy("brief", { timeLimiter: { timeoutDuration: "20ms" } });
    let timer;
    const later = new Promise((resolve) => {
      timer = setTimeout(resolve, 5_000, "a later timer fired first");
    });
    assert.equal(await Promise.race([brief.execute(hang).catch(errorCode), later]), "TIMEOUT");
    clearTimeout(timer);
  });
}
