import * as tripline from "tripline";
import { runScenario } from "../common/scenario.mjs";

const { Policy, Registry, errorCode } = tripline;
const UPSTREAM = "http://upstream";
const hang = () => new Promise(() => {});

// At module scope, workerd forbids timers, randomness and I/O.
const standard = new Registry({ policies: { standard: { preset: "standard" } } }).get("standard");
const timed = new Policy("timed", { timeLimiter: { timeoutDuration: "200ms" } });
const single = new Policy("single", { bulkhead: { maxConcurrentCalls: 1, maxWaitDuration: "1m" } });
const guarded = new Policy("guarded", {
  bulkhead: { maxConcurrentCalls: 1, maxWaitDuration: "1m" },
  timeLimiter: { timeoutDuration: "200ms" },
});
const limited = new Policy("limited", {
  rateLimiter: { limitForPeriod: 1, limitRefreshPeriod: "50ms", timeoutDuration: "1m" },
});

let running = 0;

/** Reading the request's own body throws if this runs on behalf of another request. */
async function echo(request, signal) {
  const rivals = running++;
  await (await fetch(`${UPSTREAM}/slow`, { signal })).text();
  running--;
  return { body: await request.text(), rivals };
}

/** The request ends while its call still runs, as when a client goes away. */
function abandon(policy) {
  policy.execute(hang).catch(() => {});
  return "left";
}

const routes = {
  "/scenario": () => runScenario(tripline, UPSTREAM),
  "/standard": async () => (await standard.fetch(`${UPSTREAM}/flaky/${Math.random()}`)).status,
  "/forward": async (request) => (await standard.fetch(new Request(`${UPSTREAM}/echo`, request))).json(),
  "/quick": () => timed.execute(async () => "done"),
  "/abandon": () => abandon(timed),
  "/abandon-slots": () => [guarded, single].map(abandon),
  "/take-slots": () => Promise.all([guarded, single].map((policy) => policy.execute(async () => "done"))),
  "/hang": () => timed.execute(hang).catch(errorCode),
  "/queue": (request) => single.execute(({ signal }) => echo(request, signal)),
  "/limit": (request) => limited.execute(({ signal }) => echo(request, signal)),
};

export default {
  fetch: async (request) => Response.json(await routes[new URL(request.url).pathname](request)),
};
