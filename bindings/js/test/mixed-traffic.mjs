// Random settings and random calls on the manual clock, against upstreams whose health keeps changing.

import { setMaxListeners } from "node:events";
import { ManualClock, Registry, ResilienceError } from "tripline";

export const TARGETS = { eu: "eu", us: "us", asia: "asia" };
export const PERIOD = 1_000;
const TENANTS = ["acme", "globex", "initech"];
const HEALTHY = { failing: 0, hanging: 0, latency: 20 };
const CONDITIONS = [
  HEALTHY,
  HEALTHY,
  { ...HEALTHY, latency: 0 },
  { ...HEALTHY, latency: 3_000 },
  { ...HEALTHY, failing: 0.3 },
  { ...HEALTHY, failing: 1 },
  { ...HEALTHY, hanging: 0.2 },
  { ...HEALTHY, hanging: 1 },
];
const FAILURES = [
  {},
  { status: 503 },
  { status: 404 },
  { status: 429, headers: { "retry-after": "1" } },
  { code: "ECONNRESET" },
];

const SILENT = { info() {}, warn() {}, error() {} };

class UpstreamError extends Error {}

export class Traffic {
  clock = new ManualClock();
  /** The calls that have not ended, each with what it was asked to do. */
  open = new Set();
  /** What went wrong inside a call, where throwing would only fail the call. */
  faults = [];
  /** By policy: the attempts that run now, and when the latest ones began. */
  upstreams = new Map();
  longLived = new AbortController().signal;
  #state;

  constructor(seed) {
    this.#state = (seed * 7_919 + 13) % 2_147_483_647;
    setMaxListeners(0, this.longLived);
    this.settings = this.#randomSettings();
    this.registry = new Registry(this.#config(), { clock: this.clock, seed, logger: SILENT });
    for (const name of ["success", "failure", "rejected"])
      this.registry.on(name, ({ context }) => context?.endings.push(name));
    this.failover = this.registry.failover("regions", TARGETS);
    this.heal();
  }

  random() {
    this.#state = (this.#state * 48_271) % 2_147_483_647;
    return this.#state / 2_147_483_647;
  }

  pick(...choices) {
    return choices[Math.floor(this.random() * choices.length)];
  }

  #randomSettings() {
    const limiter = (limitForPeriod) => ({
      limitForPeriod,
      limitRefreshPeriod: PERIOD,
      timeoutDuration: this.pick(0, 300, 5_000),
      sliding: this.pick(true, false),
    });
    const breaker = {
      slidingWindowSize: 10,
      waitDurationInOpenState: 500,
      rampUpDuration: this.pick(0, 500),
    };
    return {
      preset: this.pick("standard", "standard", "patient", "llm", "aggressive"),
      circuitBreaker: this.pick(null, null, breaker),
      timeLimiter: this.pick(null, { totalDuration: 2_000 }, { timeoutDuration: 400, idleTimeout: 200 }),
      bulkhead: this.pick(null, {
        maxConcurrentCalls: this.pick(2, 10),
        queueCapacity: this.pick(0, 5, 100),
      }),
      rateLimiter: this.pick(null, limiter(this.pick(5, 40))),
      costLimiter: this.pick(null, limiter(this.pick(30, 500))),
      hedge: this.pick(null, null, { delay: 30 }),
      chaos: this.pick(null, null, { errorRate: 10, delayRate: 10, delay: 50 }),
      failover: { order: this.pick("listed", "fastest") },
      mode: this.random() < 0.1 ? "shadow" : "enforce",
    };
  }

  #config() {
    return { policies: { api: this.settings, regions: this.settings } };
  }

  /** Loads other settings. Limits and deadlines are not checked after this, as calls straddle the change. */
  reload() {
    this.wasReloaded = true;
    this.settings = this.#randomSettings();
    this.registry.reload(this.#config());
  }

  heal() {
    this.conditions = { api: HEALTHY, eu: HEALTHY, us: HEALTHY, asia: HEALTHY };
  }

  changeConditions() {
    this.conditions[this.pick("api", "api", ...Object.keys(TARGETS))] = this.pick(...CONDITIONS);
  }

  policies() {
    const tenants = [undefined, ...TENANTS].map((key) => this.registry.get("api", key));
    return [...tenants, ...Object.keys(TARGETS).map((name) => this.registry.get("regions", name))];
  }

  sleep(ms, signal) {
    if (ms === 0) return Promise.resolve();
    return new Promise((resolve, reject) => {
      const abort = () => {
        cancel();
        reject(signal.reason);
      };
      const cancel = this.clock.setTimer(this.clock.now() + ms, () => {
        signal?.removeEventListener("abort", abort);
        resolve();
      });
      signal?.addEventListener("abort", abort, { once: true });
    });
  }

  /** Starts one call of any kind. */
  startCall() {
    const call = {
      began: this.clock.now(),
      via: this.pick("policy", "policy", "key", "failover"),
      isStream: this.random() < 0.25,
      heedsSignal: this.random() < 0.9,
      attempts: 0,
      endings: [],
      options: {
        priority: this.pick("high", "normal", "normal", "low"),
        cost: this.pick(1, 1, 5, 20),
        idempotent: this.pick(undefined, true, false),
        totalDuration: this.pick(undefined, undefined, undefined, 50, 1_500),
        signal: this.pick(undefined, this.longLived),
      },
    };
    if (call.via === "key") call.key = this.pick(...TENANTS);
    if (this.random() < 0.1) {
      const caller = new AbortController();
      call.options.signal = caller.signal;
      this.sleep(this.pick(0, 5, 100, 1_000)).then(() => caller.abort(new UpstreamError("the caller left")));
    }
    this.open.add(call);
    return this.#run(call)
      .catch((error) => {
        const isExpected = [ResilienceError, UpstreamError].some((kind) => error instanceof kind);
        if (!isExpected) this.faults.push(error);
      })
      .finally(() => {
        this.open.delete(call);
        // In a fail-over, each target that refuses the call has an event of its own.
        const endings = call.endings.filter((name) => call.via !== "failover" || name !== "rejected");
        this.#check(call, endings.length <= 1, "ended with several events");
        this.#check(call, call.endings.length > 0 || call.options.signal?.aborted, "ended with no event");
      });
  }

  async #run(call) {
    const subject = call.via === "failover" ? this.failover : this.registry.get("api", call.key);
    const attempt = (context) => this.#attempt(call, context);
    const open = async (context) => this.#items(await attempt(context), context.signal);
    const options = { ...call.options, context: call };
    const answer = call.isStream ? subject.stream(open, options) : subject.execute(attempt, options);
    const result = await answer.finally(() => {
      call.isAnswered = true;
      const took = this.clock.now() - call.began;
      this.#check(call, !(took > call.options.totalDuration + 1), `took ${took}ms`);
    });
    if (!call.isStream) return;
    for await (const _ of result) {
      const pause = this.pick(0, 0, 0, 10, 500, "leave");
      if (pause === "leave") break;
      await this.sleep(pause);
    }
  }

  async #attempt(call, { signal, settle, targetName }) {
    const name = targetName ?? "api";
    const upstream = this.#upstream(`${name} ${call.key}`);
    this.#checkAdmission(call, upstream);
    const { failing, hanging, latency } = this.conditions[name];
    const isHung = this.random() < hanging;
    const isFailing = this.random() < failing;
    upstream.running.add(signal);
    try {
      const wait = isHung ? 50_000 : Math.round(latency * (0.5 + this.random()));
      await this.sleep(wait, call.heedsSignal ? signal : undefined);
    } finally {
      upstream.running.delete(signal);
    }
    if (this.random() < 0.3) settle(this.pick(0, 3, 40));
    if (!isFailing) return this.pick(0, 1, 4);
    const failure = this.pick(...FAILURES);
    // A preset may know that a 429 was not executed, and then sends even an unsafe call again.
    if (failure.status === 429) call.attempts--;
    throw Object.assign(new UpstreamError("down"), failure);
  }

  async *#items(count, signal) {
    for (let item = 0; item < count; item++) {
      yield item;
      if (this.random() < 0.1) throw new UpstreamError("broken");
      await this.sleep(this.pick(0, 5, 5, 100, 70_000), signal);
    }
  }

  #upstream(id) {
    if (!this.upstreams.has(id)) this.upstreams.set(id, { running: new Set(), starts: [] });
    return this.upstreams.get(id);
  }

  #checkAdmission(call, upstream) {
    const { bulkhead, rateLimiter, chaos, mode } = this.settings;
    const now = this.clock.now();
    call.attempts++;
    upstream.starts = [...upstream.starts.filter((start) => now - start < PERIOD), now];
    if (call.isAnswered) this.#note(call, "made an attempt after its answer");
    const isShadow = mode === "shadow" && !this.wasReloaded;
    if (call.attempts > 1 && (isShadow || call.options.idempotent === false))
      this.#note(call, "was sent twice");
    // The delay of `chaos` moves an attempt's start away from its permit.
    if (rateLimiter && !chaos) {
      const most = rateLimiter.limitForPeriod * (rateLimiter.sliding ? 1 : 2);
      this.#check(call, upstream.starts.length <= most, `was attempt ${upstream.starts.length} of a period`);
    }
    if (bulkhead) {
      const running = [...upstream.running].filter((signal) => !signal.aborted);
      this.#check(call, running.length < bulkhead.maxConcurrentCalls, "overran the bulkhead");
    }
  }

  #check(call, holds, problem) {
    if (!holds && !this.wasReloaded && this.settings.mode !== "shadow") this.#note(call, problem);
  }

  #note(call, problem) {
    this.faults.push(new Error(`at ${this.clock.now()}ms a call ${problem}: ${JSON.stringify(call)}`));
  }
}
