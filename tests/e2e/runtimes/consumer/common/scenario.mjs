// What every runtime must manage. The library is passed in, because each loads it in its own way.

const fail = async () => {
  throw new Error("down");
};

/** A stream that fails once, and then stalls after its first item. */
async function runStream({ Policy, errorCode }) {
  const policy = new Policy("stream", { retry: { waitDuration: 1 }, timeLimiter: { idleTimeout: 20 } });
  async function* open({ attempt }) {
    if (attempt === 1) await fail();
    yield attempt;
    await new Promise(() => {});
  }
  const items = [];
  try {
    for await (const item of await policy.stream(open)) items.push(item);
  } catch (error) {
    return { items, ending: errorCode(error) };
  }
}

/** A body that comes slowly after a redirect, and one that stalls. */
async function runBodies({ Policy, errorCode }, upstream) {
  const policy = new Policy("bodies", { bulkhead: {} });
  // Without a signal, Next.js would share one response between this request and the bare one.
  const { signal } = new AbortController();
  const response = await policy.fetch(`${upstream}/moved`, { signal });
  const slots = [policy.snapshot().concurrentCalls];
  const copies = [response, response.clone()];
  const bare = await fetch(`${upstream}/moved`, { signal });
  await (await fetch(`${upstream}/close`, { method: "POST" })).text();
  await bare.text();
  const texts = await Promise.all(copies.map((copy) => copy.text()));
  slots.push(policy.snapshot().concurrentCalls);
  const isKept = copies.every((copy) =>
    ["url", "redirected", "type", "status"].every((key) => copy[key] === bare[key]),
  );

  const impatient = new Policy("impatient", { timeLimiter: { idleTimeout: 50 } });
  const stalled = await (await impatient.fetch(`${upstream}/open`)).text().catch(errorCode);
  return { texts, isKept, slots, stalled };
}

/** Runs a breaker, a retry, a timeout and a stream and, given an upstream's URL, a fetch. */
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
    stream: await runStream({ Policy, errorCode }),
  };
  if (!upstream) return result;
  const response = await retry.fetch(`${upstream}/flaky/${Math.random()}`);
  const fetched = { status: response.status, body: await response.text() };
  return { ...result, fetch: fetched, body: await runBodies({ Policy, errorCode }, upstream) };
}
