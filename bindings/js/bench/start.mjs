// Prints the milliseconds from importing a library to the first result through its breaker.

const work = async () => 1;
const firstResult = {
  async tripline() {
    const { Policy } = await import("tripline");
    await new Policy("bench", { circuitBreaker: { slidingWindowSize: 100 } }).execute(work);
  },
  async cockatiel() {
    const { circuitBreaker, handleAll, CountBreaker } = await import("cockatiel");
    const breaker = new CountBreaker({ threshold: 0.5, size: 100 });
    await circuitBreaker(handleAll, { halfOpenAfter: 60_000, breaker }).execute(work);
  },
};

const started = process.hrtime.bigint();
await firstResult[process.argv[2]]();
console.log(Number(process.hrtime.bigint() - started) / 1e6);
