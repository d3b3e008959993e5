// Weighted and prioritised limits, by library: `async (work, shape) => call`. No limit is ever reached.

const LIMIT = 2_000_000_000;
const PERIOD = { limitForPeriod: LIMIT, limitRefreshPeriod: "1m", timeoutDuration: 0 };
const RESERVOIR = { reservoir: LIMIT, reservoirRefreshAmount: LIMIT, reservoirRefreshInterval: 60_000 };
const TOKEN_PERIOD_MS = 1_000;
const CONCURRENCY = 10;

function inTurn(choices) {
  let next = 0;
  return () => choices[next++ % choices.length];
}

const weights = () => inTurn([1, 7, 3, 12]);
const tokens = () => inTurn([20, 150, 60, 300]);
const loadBottleneck = async () => (await import("bottleneck")).default;

async function flexibleLimiter(duration) {
  const { RateLimiterMemory } = await import("rate-limiter-flexible");
  return new RateLimiterMemory({ points: LIMIT, duration, keyPrefix: "" });
}

export const LIMITERS = {
  weighted: {
    async tripline(work) {
      const { Policy } = await import("tripline");
      const policy = new Policy("api", { rateLimiter: PERIOD });
      const weight = weights();
      return () => policy.execute(work, { permits: weight() });
    },
    async "rate-limiter-flexible"(work) {
      const limiter = await flexibleLimiter(60);
      const weight = weights();
      return () => limiter.consume("api", weight()).then(work);
    },
    async bottleneck(work) {
      const limiter = new (await loadBottleneck())(RESERVOIR);
      const weight = weights();
      return () => limiter.schedule({ weight: weight() }, work);
    },
  },

  tokens: {
    async tripline(work) {
      const { Policy } = await import("tripline");
      const policy = new Policy("api", { costLimiter: { ...PERIOD, limitRefreshPeriod: TOKEN_PERIOD_MS } });
      const cost = tokens();
      return () => policy.execute(work, { cost: cost() });
    },
    async "rate-limiter-flexible"(work) {
      const limiter = await flexibleLimiter(TOKEN_PERIOD_MS / 1000);
      const cost = tokens();
      return () => limiter.consume("api", cost()).then(work);
    },
  },

  prioritised: {
    async tripline(work) {
      const { Policy } = await import("tripline");
      const policy = new Policy("api", {
        bulkhead: { maxConcurrentCalls: CONCURRENCY, queueCapacity: 1000 },
      });
      const priority = inTurn(["low", "normal", "high"]);
      return () => policy.execute(work, { priority: priority() });
    },
    async "p-queue"(work) {
      const queue = new (await import("p-queue")).default({ concurrency: CONCURRENCY });
      const priority = inTurn([0, 1, 2]);
      return () => queue.add(work, { priority: priority() });
    },
  },
};
