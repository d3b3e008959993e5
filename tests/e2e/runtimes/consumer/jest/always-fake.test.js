// As with Jest's `fakeTimers.enableGlobally`, the package never sees a real timer.
jest.useFakeTimers();
const { Policy, ManualClock, errorCode } = require("tripline");

const HOUR = 3_600_000;
const OPEN_FOR_AN_HOUR = { circuitBreaker: { waitDurationInOpenState: "1h" } };

test("a timeout fires after the timers were cleared", async () => {
  const policy = new Policy("timeout", { timeLimiter: { timeoutDuration: "1h" } });
  await policy.execute(async () => {});
  jest.clearAllTimers();

  const ended = jest.fn();
  policy.execute(() => new Promise(() => {})).catch((error) => ended(errorCode(error)));
  await jest.advanceTimersByTimeAsync(HOUR + 1);
  expect(ended).toHaveBeenCalledWith("TIMEOUT");
});

test("fake time ends a breaker's open wait", () => {
  const policy = new Policy("breaker", OPEN_FOR_AN_HOUR);
  policy.transitionTo("OPEN");
  expect(policy.acquire().permitted).toBe(false);
  jest.advanceTimersByTime(HOUR + 1);
  expect(policy.acquire().permitted).toBe(true);
});

test("the manual clock still advances", async () => {
  const clock = new ManualClock();
  const policy = new Policy("breaker", OPEN_FOR_AN_HOUR, { clock });
  policy.transitionTo("OPEN");
  await clock.advance(HOUR + 1);
  expect(policy.acquire().permitted).toBe(true);
});
