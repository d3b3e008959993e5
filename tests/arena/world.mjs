// Plays one scenario against one contender, and scores it. Times are in milliseconds.
//
// A scenario is plain data:
//   kind        its row in the table
//   duration    how long calls arrive
//   deadline    how long the caller waits for each
//   clients     how many independent copies of the contender share the calls (1)
//   unsafe      share of calls that must not be sent twice (0)
//   ownDeadline whether the caller tells the contender its deadline (true)
//   marked      whether the caller says that a call is idempotent, which allows a hedge (true)
//   normal      the healthy conditions; see DEFAULT_CONDITIONS
//   phases      [{ from, to, fault, ...conditions }], in order; `fault: false` marks a harmless change
//   pool        { workers, maxWait, otherShare, otherLatency }, if the caller has a fixed pool of workers.
//               Each makes one call at a time; `otherShare` of the calls go to a second, healthy upstream.
import { now, restart, runUntil, schedule, seededRandom } from "./clock.mjs";
import { DEFAULT_CONDITIONS, Upstream } from "./upstream.mjs";

/** Conditions for every moment, with the gaps between the phases filled in. */
function timelineOf(scenario) {
  const normal = { ...DEFAULT_CONDITIONS, ...scenario.normal, fault: false };
  const timeline = [];
  let reached = 0;
  for (const phase of scenario.phases ?? []) {
    if (phase.from > reached) timeline.push({ ...normal, from: reached, to: phase.from });
    timeline.push({ ...normal, fault: true, ...phase });
    reached = phase.to;
  }
  timeline.push({ ...normal, from: reached, to: Infinity });
  return timeline;
}

function phaseAt(timeline, time) {
  let low = 0;
  let high = timeline.length - 1;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (time < timeline[middle].to) high = middle;
    else low = middle + 1;
  }
  return timeline[low];
}

/** Poisson arrivals, which do not slow down when the upstream does. The first comes at once. */
function arrivalsOf(scenario, timeline, random) {
  const calls = [];
  const otherShare = scenario.pool?.otherShare ?? 0;
  for (const phase of timeline) {
    const gap = () => (-Math.log(1 - random()) * 1000 * phase.batch * (1 - otherShare)) / phase.rate;
    const end = Math.min(phase.to, scenario.duration);
    for (let at = phase.from === 0 ? 0 : phase.from + gap(); at < end; at += gap()) {
      for (let i = 0; i < phase.batch; i++) {
        calls.push({
          at,
          deadline: at + scenario.deadline,
          inFault: phase.fault,
          key: random(),
          cost: random() < phase.slowShare ? phase.slowFactor : 1,
          idempotent: random() >= (scenario.unsafe ?? 0),
          other: random() < otherShare,
          client: Math.floor(random() * (scenario.clients ?? 1)),
        });
      }
    }
  }
  return calls;
}

/**
 * The successes of a scheduler that knows the future, wastes no work, retries for free and holds a call
 * for up to `maxHold` until a fault passes. It ignores the spread of latency, so it is optimistic.
 */
export function achievable({ timeline, calls, scoredFrom }, maxHold = Infinity) {
  const quotaUsed = new Map();
  let freeAt = 0;

  function chanceOf(call) {
    let best = { chance: 0 };
    const earliest = Math.max(call.at, freeAt);
    const latest = Math.min(call.deadline, Math.max(earliest, call.at + maxHold));
    for (let start = earliest; start <= latest && best.chance < 1; ) {
      const phase = phaseAt(timeline, start);
      const window = Math.floor(start / phase.quotaWindow);
      if ((quotaUsed.get(window) ?? 0) >= phase.quota) {
        start = Math.min(phase.to, (window + 1) * phase.quotaWindow);
        continue;
      }
      const work = Math.min(phase.latency * call.cost, phase.maxLatency);
      const fits = start + work + phase.pathDelay <= call.deadline && call.key >= phase.deadKeys;
      const once = fits ? (1 - phase.errors) * (1 - phase.hangs) : 0;
      const chance = call.idempotent ? Math.ceil(once) : once;
      if (chance > best.chance) best = { chance, start, work, phase, window };
      start = phase.to;
    }
    if (best.chance === 0) return 0;
    if (best.phase.quota < Infinity) quotaUsed.set(best.window, (quotaUsed.get(best.window) ?? 0) + 1);
    // A call that waits for reasons of its own, such as its key, does not hold up those behind it.
    const { errors, hangs, quota } = phaseAt(timeline, earliest);
    const allWait = errors === 1 || hangs === 1 || quota < Infinity;
    freeAt = (allWait ? best.start : earliest) + best.work / best.phase.workers;
    return best.chance;
  }

  let total = 0;
  for (const call of calls) {
    const chance = call.other ? 1 : chanceOf(call);
    if (call.at >= scoredFrom) total += chance;
  }
  return total;
}

/** What someone who tunes by hand knows: the healthy workload of one client, but not the coming fault. */
function workloadOf(scenario, timeline) {
  const healthy = timeline.filter((phase) => !phase.fault);
  const peak = (measure) => Math.max(...healthy.map(measure));
  const clients = scenario.clients ?? 1;
  const meanLatency = (phase) => phase.latency * (1 + phase.slowShare * (phase.slowFactor - 1));
  const slowest = (phase) => phase.latency * phase.slowFactor * Math.exp(2.33 * phase.spread);
  return {
    deadline: scenario.deadline,
    p99: peak((phase) => Math.min(phase.maxLatency, slowest(phase)) * Math.ceil(phase.batch / phase.workers)),
    rate: peak((phase) => phase.rate) / clients,
    concurrency: peak((phase) => (phase.rate * meanLatency(phase)) / 1000 + phase.batch - 1) / clients,
  };
}

/** All that is the same for every contender. */
export function prepare(scenario, seed) {
  const timeline = timelineOf(scenario);
  const faults = timeline.filter((phase) => phase.fault);
  const world = {
    scenario,
    seed,
    timeline,
    faults,
    scoredFrom: faults[0]?.from ?? 0,
    calls: arrivalsOf(scenario, timeline, seededRandom(seed * 7919 + 1)),
    workload: workloadOf(scenario, timeline),
  };
  return { ...world, achievable: achievable(world) };
}

/** Runs `work(call)` on a fixed pool. A call that finds no worker within `maxWait` fails. */
function workerPool({ workers, maxWait }, work) {
  const backlog = [];
  let idle = workers;
  function release() {
    idle++;
    dispatch();
  }
  function dispatch() {
    while (idle > 0 && backlog.length > 0) {
      const call = backlog.shift();
      if (now() > call.at + maxWait) {
        call.endedAt = call.at + maxWait;
        continue;
      }
      idle--;
      work(call).then(release);
    }
  }
  return (call) => {
    backlog.push(call);
    dispatch();
  };
}

export function play(world, contender) {
  const { scenario, seed, timeline } = world;
  restart(seed * 31 + 5);
  const upstream = new Upstream((time) => phaseAt(timeline, time), seededRandom(seed * 104729 + 3));
  for (const phase of timeline) schedule(phase.from, () => upstream.startWork());
  const clients = Array.from({ length: scenario.clients ?? 1 }, (_, i) =>
    contender(world.workload, seed + i),
  );
  const calls = world.calls.map((call) => ({ ...call, attempts: 0 }));

  function begin(call) {
    if (call.other) return new Promise((resolve) => schedule(now() + scenario.pool.otherLatency, resolve));
    call.begunAt = now();
    const options = {
      timeLeft: call.deadline - now(),
      idempotent: call.idempotent,
      ownDeadline: scenario.ownDeadline ?? true,
      marked: scenario.marked ?? true,
    };
    return clients[call.client]((signal) => upstream.send(call, signal), options);
  }
  function work(call) {
    return new Promise((resolve) => {
      // The caller leaves at its deadline, whatever the contender is still doing.
      const expiry = schedule(call.deadline + 1, () => end(false));
      function end(served) {
        expiry.cancel();
        call.served ??= served && now() <= call.deadline;
        call.endedAt ??= Math.min(now(), call.deadline);
        resolve();
      }
      begin(call).then(
        () => end(true),
        () => end(false),
      );
    });
  }
  const accept = scenario.pool ? workerPool(scenario.pool, work) : work;
  function arrive(index) {
    if (index + 1 < calls.length) schedule(calls[index + 1].at, () => arrive(index + 1));
    accept(calls[index]);
  }
  schedule(0, () => arrive(0));
  runUntil(scenario.duration + scenario.deadline + 2);
  return score(world, calls, upstream.attemptsInFault);
}

const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const mean = (items, measure) => sum(items, measure) / Math.max(1, items.length);
const count = (items, test) => items.filter(test).length;
const heldFor = (call) => (call.firstSentAt ?? call.endedAt) - call.begunAt;

const episodes = ({ faults }) => count(faults, (fault, i) => fault.from !== faults[i - 1]?.to);

/** Seconds from the end of the last fault until every later stretch of calls is at least 80% served. */
function recoverySeconds(world, calls) {
  if (world.faults.length === 0) return 0;
  const faultEnd = world.faults.at(-1).to;
  const after = calls.filter((call) => call.at >= faultEnd);
  let recoveredAt = faultEnd;
  for (let i = 0; i + 10 <= after.length; i += 10) {
    const failed = after.slice(i, i + 10).filter((call) => !call.served);
    if (failed.length > 2) recoveredAt = failed.at(-1).at;
  }
  return (recoveredAt - faultEnd) / 1000;
}

function score(world, calls, attemptsInFault) {
  const healthy = world.faults.length === 0;
  const served = count(calls, (call) => call.at >= world.scoredFrom && call.served);
  const begun = calls.filter((call) => call.begunAt !== undefined);
  const affected = begun.filter((call) => healthy || call.inFault);
  const beforeFault = begun.filter((call) => healthy || call.at < world.scoredFrom);
  const others = calls.filter((call) => call.other && call.inFault);
  const attempts = healthy ? sum(calls, (call) => call.attempts) : attemptsInFault;
  const load = attempts / Math.max(1, affected.length);
  // Any budget has some retries in stock, which would be all that a handful of calls measures.
  const sustained = affected.length >= 50 * (world.scenario.clients ?? 1) * Math.max(1, episodes(world));
  return {
    lost: Math.max(0, 100 * (1 - served / world.achievable)),
    load,
    sustainedLoad: sustained ? load : undefined,
    wait: (100 * mean(affected, (call) => call.endedAt - call.begunAt)) / world.scenario.deadline,
    recover: recoverySeconds(world, calls),
    duplicates: count(calls, (call) => !call.idempotent && call.attempts > 1),
    disturbed: count(beforeFault, (call) => call.attempts === 0 || heldFor(call) > 0),
    longestHold: begun.reduce((longest, call) => Math.max(longest, heldFor(call)), 0) / 1000,
    otherServed: others.length > 0 ? 100 * mean(others, (call) => (call.served ? 1 : 0)) : undefined,
  };
}
