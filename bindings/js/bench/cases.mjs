// Each case builds one library's policy and gives a function that makes one call through it.
// Peers run at their fastest fair settings; tripline runs as shipped, with its counters on.

import { LIMITERS } from "./limiters.mjs";

const FOREVER = 3_600_000;
/** Failure rates stay under this, or the breaker would open and calls would be refused instead. */
const THRESHOLD = 100;

const load = {
  floor: () => undefined,
  tripline: () => import("tripline"),
  "a plain policy": () => import("tripline"),
  cockatiel: () => import("cockatiel"),
  opossum: async () => (await import("opossum")).default,
};

function cockatielParts(
  ck,
  { window = 100, timeWindow, attempts = 3, concurrency = 1e6, queue = 0, timeout = 10_000 },
) {
  const breaker = timeWindow
    ? new ck.SamplingBreaker({ threshold: 0.999, duration: 10_000 })
    : new ck.CountBreaker({ threshold: 0.999, size: window });
  return {
    breaker: ck.circuitBreaker(ck.handleAll, { halfOpenAfter: FOREVER, breaker }),
    retry: ck.retry(ck.handleAll, { maxAttempts: attempts - 1, backoff: new ck.ConstantBackoff(0) }),
    // By default cockatiel aborts the signal after every success, which costs it about 5 microseconds.
    timeout: ck.timeout(timeout, { strategy: ck.TimeoutStrategy.Aggressive, abortOnReturn: false }),
    bulkhead: ck.bulkhead(concurrency, queue),
    fallback: ck.fallback(ck.handleAll, () => 0),
  };
}

function triplineParts({
  window = 100,
  timeWindow,
  attempts = 3,
  concurrency = 1e6,
  queue = 0,
  timeout = 10_000,
}) {
  return {
    breaker: {
      circuitBreaker: {
        ...(timeWindow
          ? { slidingWindowType: "TIME_BASED", slidingWindowSize: 10 }
          : { slidingWindowSize: window }),
        failureRateThreshold: THRESHOLD,
        waitDurationInOpenState: FOREVER,
      },
    },
    retry: { retry: { maxAttempts: attempts, waitDuration: 0 } },
    timeout: { timeLimiter: { timeoutDuration: timeout } },
    bulkhead: { bulkhead: { maxConcurrentCalls: concurrency, queueCapacity: queue } },
  };
}

function opossumBreaker(Opossum, work, { parts, timeout = 10_000 }) {
  return new Opossum(work, {
    timeout: parts.includes("timeout") && timeout,
    errorThresholdPercentage: THRESHOLD,
    resetTimeout: FOREVER,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
  });
}

const { hrtime } = process;

function now() {
  const time = hrtime();
  return time[0] * 1e3 + time[1] / 1e6;
}

/** A queue with no policy. It times each call's wait and work, and starts the call in its own async context. */
function queueFloor(slots, work) {
  const durations = new Float64Array(2);
  const waiting = [];
  let next = 0;
  let running = 0;
  function start(arrived, resolve, reject) {
    const started = now();
    durations[0] += started - arrived;
    work().then((value) => {
      durations[1] += now() - started;
      if (next < waiting.length) waiting[next++]();
      else if (--running === 0) next = waiting.length = 0;
      resolve(value);
    }, reject);
  }
  return () =>
    new Promise((resolve, reject) => {
      const arrived = now();
      if (running < slots) {
        running++;
        start(arrived, resolve, reject);
      } else {
        new Promise((wake) => waiting.push(wake)).then(() => start(arrived, resolve, reject));
      }
    });
}

/** By library: `(module, shape, work) => call`. `shape.parts` lists the parts, outermost first. */
const builders = {
  /** No policy: only what any wrapper needs to time a call and, with a timeout, to be able to end it. */
  floor(_, shape, work) {
    if (shape.queue) return queueFloor(shape.concurrency, work);
    const durations = new Float64Array(1);
    const race = () => new Promise((resolve, reject) => work().then(resolve, reject));
    const run = shape.parts.includes("timeout") ? race : work;
    return () => {
      const started = now();
      return run().then((value) => {
        durations[0] += now() - started;
        return value;
      });
    };
  },

  "a plain policy": (module, shape, work) => builders.tripline(module, { ...shape, order: undefined }, work),

  tripline({ Failover, Policy }, shape, work) {
    if (shape.order) {
      const settings = { preset: shape.preset, failover: { order: shape.order } };
      const failover = new Failover("bench", { a: 1, b: 2, c: 3 }, settings);
      return () => failover.execute(work);
    }
    const all = triplineParts(shape);
    const written = Object.assign({}, ...shape.parts.map((part) => all[part]));
    const policy = new Policy("bench", shape.preset ? { preset: shape.preset } : written);
    if (shape.open) policy.transitionTo("OPEN");
    if (shape.listener) policy.on("success", () => {});
    const options = {
      ...(shape.parts.includes("fallback") && { fallback: () => 0 }),
      ...(shape.signal && { signal: shape.signal }),
    };
    return Object.keys(options).length ? () => policy.execute(work, options) : () => policy.execute(work);
  },

  async cockatiel(ck, shape, work) {
    const all = cockatielParts(ck, shape);
    // cockatiel times its calls only for a listener; tripline always does, to find slow ones.
    if (shape.timed || shape.listener) all.breaker.onSuccess(() => {});
    while (shape.open && all.breaker.state === ck.CircuitState.Closed) {
      await all.breaker.execute(() => Promise.reject(new Error("down"))).catch(() => {});
    }
    const chosen = shape.parts.map((part) => all[part]);
    const policy = chosen.length === 1 ? chosen[0] : ck.wrap(...chosen);
    return () => policy.execute(work, shape.signal);
  },

  /** opossum has no retry, so cockatiel's goes around it. */
  async opossum(Opossum, shape, work) {
    const breaker = opossumBreaker(Opossum, work, shape);
    if (shape.open) breaker.open();
    if (shape.listener) breaker.on("success", () => {});
    const fire = () => breaker.fire();
    if (!shape.parts.includes("retry")) return fire;
    const { retry } = cockatielParts(await load.cockatiel(), shape);
    return () => retry.execute(fire);
  },
};

function workFor({ failEvery, readsSignal }) {
  const error = Object.assign(new Error("read ECONNRESET"), { code: "ECONNRESET", syscall: "read" });
  let calls = 0;
  if (failEvery) return () => (++calls % failEvery === 0 ? Promise.reject(error) : Promise.resolve(1));
  return readsSignal ? async ({ signal }) => signal.aborted : async () => 1;
}

export async function buildCall(library, written) {
  if (written.limit) return LIMITERS[written.limit][library](workFor(written), written);
  const shape = { ...written, signal: written.signal ? new AbortController().signal : undefined };
  const [module, work] = [await load[library](), workFor(shape)];
  if (!shape.policies) return builders[library](module, shape, work);
  const calls = [];
  while (calls.length < shape.policies) calls.push(await builders[library](module, shape, work));
  let next = 0;
  return () => calls[next++ % calls.length]();
}
