// Measures one library's keyed limits, in a process of its own, and prints the figure.

import { setImmediate as nextTurn } from "node:timers/promises";
import { median } from "./table.mjs";

/** No key reaches it, so every call is admitted, and every key has a used limit to remember. */
const LIMIT = 1_000_000_000;
const HOUR_MS = 3_600_000;
const BATCH = 100;
const SLICE_MS = 200;

const work = async () => 1;

const libraries = {
  async tripline() {
    const { Registry } = await import("tripline");
    const rateLimiter = { limitForPeriod: LIMIT, limitRefreshPeriod: HOUR_MS, timeoutDuration: 0 };
    const registry = new Registry({ policies: { api: { rateLimiter } } });
    return {
      execute: (key) => registry.get("api", key).execute(work),
      acquire(key) {
        const policy = registry.get("api", key);
        policy.record(policy.acquire(), "success");
      },
      health: () => registry.health(),
    };
  },

  async "rate-limiter-flexible"() {
    const { RateLimiterMemory } = await import("rate-limiter-flexible");
    const limiter = new RateLimiterMemory({ points: LIMIT, duration: HOUR_MS / 1000, keyPrefix: "" });
    return { execute: (key) => limiter.consume(key).then(work), acquire: (key) => limiter.consume(key) };
  },

  async bottleneck() {
    const { default: Bottleneck } = await import("bottleneck");
    const group = new Bottleneck.Group({ reservoir: LIMIT, timeout: HOUR_MS });
    return { execute: (key) => group.key(key).schedule(work) };
  },
};

/**
 * A large prime stride visits every key, in an order that no prefetcher can follow. The keys themselves lie in the
 * order of the calls, since a server has just parsed the one that it looks up.
 */
function keysInTurn(count) {
  const keys = Array.from({ length: count }, (_, index) => `tenant-${(index * 611_953) % count}`);
  let next = 0;
  return () => {
    next = (next + 1) % count;
    return keys[next];
  };
}

async function callEach(call, count, keyOf) {
  for (let done = 0; done < count; done += BATCH) {
    await Promise.all(Array.from({ length: BATCH }, (_, index) => call(keyOf(done + index))));
  }
}

async function nanosPerCall(call, count) {
  const nextKey = keysInTurn(count);
  await callEach(call, count, (index) => `tenant-${index}`);
  await callEach(call, count, nextKey);
  const slices = [];
  while (slices.length < 7) {
    const started = performance.now();
    let calls = 0;
    for (; performance.now() - started < SLICE_MS; calls += BATCH) {
      for (let index = 0; index < BATCH; index++) await call(nextKey());
    }
    slices.push(((performance.now() - started) * 1e6) / calls);
    await nextTurn();
  }
  return median(slices);
}

async function bytesPerKey(call, count) {
  gc();
  const before = process.memoryUsage.rss();
  await callEach(call, count, (index) => `tenant-${index}`);
  gc();
  return (process.memoryUsage.rss() - before) / count;
}

async function healthMillis({ execute, health }, count) {
  await callEach(execute, count, (index) => `tenant-${index}`);
  const times = Array.from({ length: 9 }, () => {
    const started = performance.now();
    health();
    return performance.now() - started;
  });
  return median(times);
}

const [library, figure, keys] = process.argv.slice(2);
const limits = await libraries[library]();
if (figure === "bytes") console.log(await bytesPerKey(limits.execute, Number(keys)));
else if (figure === "health") console.log(await healthMillis(limits, Number(keys)));
else console.log(await nanosPerCall(limits[figure], Number(keys)));
process.exit(0);
