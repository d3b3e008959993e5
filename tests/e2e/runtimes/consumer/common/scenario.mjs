// What every runtime must manage. The library is passed in, because each loads it in its own way.

const fail = async () => {
  throw new Error("down");
};

/** Runs a breaker, a retry and a timeout and, given an upstream's URL, a fetch. */
export async function runScenario({ Policy, ResilienceError, errorCode }, upstream) {
  const breaker = new Policy("breaker", {
    circuitBreaker: { slidingWindowSize: 2, minimumNumberOfCalls: 2, waitDurationInOpenState: "1h" },
  });
  const codes = [];
  for (let call = 0; call < 3; call++) codes.push(await breaker.execute(fail).catch(errorCode));

  const retry = new Policy("retry", { retry: { maxAttempts: 3, waitDuration: "5ms", jitter: "full" } });
  const attempts = await retry.execute(({ attempt }) => (attempt < 3 ? fail() : attempt));

  let signal;
  const timeout = await new Policy("délai", { timeLimiter: { timeoutDuration: "20ms" } })
    .execute((call) => {
      signal = call.signal;
      return new Promise(() => {});
    })
    .catch((error) => error);

  const result = {
    breaker: { codes, state: breaker.state },
    retry: { attempts },
    timeout: {
      code: timeout.code,
      policy: timeout.policy,
      typed: timeout instanceof ResilienceError,
      aborted: signal.aborted,
    },
  };
  if (!upstream) return result;
  const response = await retry.fetch(`${upstream}/flaky/${Math.random()}`);
  return { ...result, fetch: { status: response.status, body: await response.text() } };
}
