// Plays a fail-over, and a plain loop over cockatiel breakers, against three targets of which the first is in trouble.
import { setMaxListeners } from "node:events";
import { ConsecutiveBreaker, circuitBreaker, handleAll, TimeoutStrategy, timeout, wrap } from "cockatiel";
import { Failover } from "tripline";
import { now, replaceGlobals, restart, runUntil, schedule, seededRandom, triplineClock } from "./clock.mjs";

const NAMES = ["first", "second", "third"];
const TROUBLE = { from: 20_000, noticed: 25_000, until: 140_000 };
/** Calls a second, and the usual latency in milliseconds. */
const LOADS = [
  [20, 400],
  [50, 50],
  [200, 15],
];
const SEEDS = [7, 8, 9];

const failure = (message, fields) => Object.assign(new Error(message), fields);
const TROUBLES = {
  dead: () => ({ ms: 1, error: failure("connect ECONNREFUSED", { code: "ECONNREFUSED" }) }),
  hung: () => ({ ms: Number.POSITIVE_INFINITY }),
  "rate-limited": () => ({ ms: 5, error: failure("429", { status: 429, headers: { "retry-after": "1" } }) }),
  "ten times slower": (ms) => ({ ms: 10 * ms }),
};

function failover(order, options) {
  return () => {
    const targets = Object.fromEntries(NAMES.map((name) => [name, name]));
    const api = new Failover(
      "api",
      targets,
      { preset: "standard", failover: { order } },
      { clock: triplineClock },
    );
    return (send) => api.execute(({ target, signal }) => send(target, signal), options);
  };
}

/** The breaker of cockatiel's README, with a timeout of twenty times the usual latency. */
function cockatielLoop(usualMs) {
  const guarded = () =>
    wrap(
      circuitBreaker(handleAll, { halfOpenAfter: 10_000, breaker: new ConsecutiveBreaker(5) }),
      timeout(20 * usualMs, TimeoutStrategy.Aggressive),
    );
  const policies = NAMES.map(guarded);
  return async (send) => {
    let lastError;
    for (const [index, policy] of policies.entries()) {
      try {
        return await policy.execute(({ signal }) => send(NAMES[index], signal));
      } catch (error) {
        lastError = error;
      }
    }
    throw lastError;
  };
}

const CONTENDERS = {
  listed: failover("listed", { idempotent: true }),
  "listed, unmarked calls": failover("listed"),
  fastest: failover("fastest", { idempotent: true }),
  "cockatiel loop": cockatielLoop,
};

function p99(calls) {
  const durations = calls.map(({ ms }) => ms).sort((a, b) => a - b);
  return durations[Math.floor(durations.length * 0.99)];
}

function play(contender, trouble, [rate, usualMs], seed) {
  restart(seed);
  const random = seededRandom(seed);
  const send = (target, signal) => {
    const healthyMs = usualMs * Math.exp(0.8 * (random() + random() - 1));
    const isInTrouble = target === NAMES[0] && now() >= TROUBLE.from;
    const { ms, error } = isInTrouble ? trouble(healthyMs) : { ms: healthyMs };
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason);
      const answer = () => {
        signal.removeEventListener("abort", abort);
        if (error) reject(error);
        else resolve();
      };
      signal.addEventListener("abort", abort);
      if (Number.isFinite(ms)) schedule(now() + ms, answer);
    });
  };
  const call = contender(usualMs);
  const calls = [];
  const nextGap = () => (-1000 / rate) * Math.log(1 - random());
  for (let began = 0; began < TROUBLE.until; began += nextGap()) {
    const record = { began, isServed: false, ms: Number.POSITIVE_INFINITY };
    const end = (isServed) => () => Object.assign(record, { isServed, ms: now() - record.began });
    calls.push(record);
    schedule(began, () => call(send).then(end(true), end(false)));
  }
  runUntil(TROUBLE.until + 60_000);

  const inTrouble = calls.filter(({ began }) => began >= TROUBLE.from);
  const healthy = p99(calls.filter(({ began }) => began < TROUBLE.from));
  return {
    served: (100 * inTrouble.filter(({ isServed }) => isServed).length) / inTrouble.length,
    slowdown: p99(inTrouble.filter(({ began }) => began >= TROUBLE.noticed)) / healthy,
  };
}

function main() {
  replaceGlobals();
  // cockatiel hangs every call's listener on one signal.
  setMaxListeners(0);
  console.log("The lowest share of calls served, and the highest p99 from 5 s on over the healthy p99:\n");
  console.log(
    `| | ${Object.keys(TROUBLES).join(" | ")} |\n|---|${"--:|".repeat(Object.keys(TROUBLES).length)}`,
  );
  for (const [name, contender] of Object.entries(CONTENDERS)) {
    const cells = Object.values(TROUBLES).map((trouble) => {
      const runs = LOADS.flatMap((load) => SEEDS.map((seed) => play(contender, trouble, load, seed)));
      const served = Math.min(...runs.map((run) => run.served));
      return `${served.toFixed(2)}%, ${Math.max(...runs.map((run) => run.slowdown)).toFixed(1)}x`;
    });
    console.log(`| ${name} | ${cells.join(" | ")} |`);
  }
}

setImmediate(main);
