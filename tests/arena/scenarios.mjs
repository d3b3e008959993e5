// Random workloads, each with one kind of fault or with none. world.mjs describes the format.
import { seededRandom } from "./clock.mjs";

function diceOf(seed) {
  const random = seededRandom(seed);
  return {
    /** Even on a log scale, so that each order of magnitude gets the same share. */
    between: (low, high) => low * (high / low) ** random(),
    pick: (...choices) => choices[Math.floor(random() * choices.length)],
  };
}

/** A healthy service, 30% to 75% busy, with room for one fault between a warm-up and a recovery. */
function service({ between, pick }, given = {}) {
  const latency = given.latency ?? between(10, 1500);
  const deadline = given.deadline ?? Math.min(30_000, Math.max(500, latency * between(8, 100)));
  const length = given.length ?? Math.max(between(8000, 60_000), deadline * between(1.5, 6));
  const from = Math.max(10_000, 20 * latency);
  const duration = from + length + Math.max(15_000, 3 * deadline);
  const rate = given.rate ?? (1000 * between(1000, 5000)) / duration;
  const concurrency = (rate * latency) / 1000;
  const workers = Math.max(2, Math.ceil(concurrency / between(0.3, 0.75)));
  const spread = pick(0.1, 0.3, 0.6, 0.9);
  return {
    duration,
    deadline,
    clients: pick(1, 1, 4, 16),
    normal: { rate, latency, workers, spread, skipsAbandoned: pick(false, false, true) },
    phases: [{ from, to: from + length }],
  };
}

/** Like a language model: 10 to 60 seconds a call. */
function slowService(dice) {
  const latency = dice.between(18_000, 35_000);
  const scenario = service(dice, { latency, deadline: dice.between(90_000, 300_000) });
  Object.assign(scenario.normal, { spread: 0.5, minLatency: 10_000, maxLatency: 60_000 });
  return scenario;
}

/** `fault` gives the conditions during the fault, from the healthy ones and the deadline. */
function withFault(scenario, fault) {
  const conditions = fault({ ...scenario.normal, deadline: scenario.deadline });
  return { ...scenario, phases: scenario.phases.map((phase) => ({ ...phase, ...conditions })) };
}

/** No fault, and so many workers that nothing queues unless `changes` says otherwise. */
function healthy(scenario, changes = {}) {
  const roomy = { workers: 100_000, maxLatency: Math.min(60_000, 0.7 * scenario.deadline) };
  return { ...scenario, phases: [], normal: { ...scenario.normal, ...roomy, ...changes } };
}

function slowEndpoints({ between }, { deadline, normal }) {
  return { slowShare: between(0.02, 0.5), slowFactor: (deadline * between(0.15, 0.45)) / normal.latency };
}

function healthyMixed(dice) {
  const scenario = service(dice);
  return healthy(scenario, slowEndpoints(dice, scenario));
}

/** Steady calls, then stretches at many times the rate, which queue for a short while. */
function healthyBursts(dice) {
  const scenario = service(dice);
  const { deadline, duration, normal } = scenario;
  const capacity = (1000 * normal.workers) / normal.latency;
  const factor = dice.between(3, 30);
  const length = (deadline * dice.between(0.1, 0.35)) / (factor - 1);
  const burst = { fault: false, rate: capacity * factor };
  const phases = [0.2, 0.5, 0.8].map((at) => ({ from: at * duration, to: at * duration + length, ...burst }));
  return { ...healthy(scenario, { workers: normal.workers, maxLatency: deadline / 4 }), phases };
}

/** Large batches from the very first moment, before anything can have been learned. */
function healthyCold(dice) {
  const scenario = dice.pick(service, service, slowService)(dice);
  const mix = scenario.normal.minLatency ? {} : dice.pick({}, slowEndpoints(dice, scenario));
  return healthy(scenario, { ...mix, batch: Math.round(dice.between(30, 400)) });
}

/** Real upstreams fail now and then. That must not be taken for trouble, even within a large batch. */
function healthyNoisy(dice) {
  const scenario = dice.pick(healthyMixed, healthyBursts, healthyCold, healthyCold)(dice);
  Object.assign(scenario.normal, { errors: dice.between(0.002, 0.03), hangs: dice.between(0.0005, 0.005) });
  return scenario;
}

function blips(dice) {
  const scenario = service(dice);
  const { from, to } = scenario.phases[0];
  const length = dice.between(300, 2500);
  const starts = [0, 1, 2].map((i) => from + (i * (to - from)) / 3);
  return { ...scenario, phases: starts.map((start) => ({ from: start, to: start + length, errors: 1 })) };
}

function longOutage(dice) {
  const latency = dice.between(10, 300);
  const deadline = Math.max(500, latency * dice.between(8, 30));
  const length = Math.max(60_000, deadline * dice.between(20, 60));
  return withFault(service(dice, { latency, deadline, length }), () =>
    dice.pick({ errors: 1 }, { hangs: 1 }),
  );
}

function fewerWorkers({ between }, { rate, latency }) {
  const needed = (rate * latency) / 1000;
  const left = needed * between(0.3, 0.9);
  const workers = Math.max(1, Math.floor(left));
  // Less than one worker is one that takes longer.
  return { workers, latency: latency * Math.max(1, workers / left) };
}

function shedding(dice) {
  const scenario = service(dice);
  scenario.normal.rejectCost = dice.pick(0, 0.1);
  return withFault(scenario, (normal) => {
    const fault = fewerWorkers(dice, normal);
    return { ...fault, queue: fault.workers * dice.pick(1, 4) };
  });
}

function quota(dice, retryAfter) {
  const scenario = service(dice);
  const quotaWindow = dice.pick(1000, 2000, 5000);
  Object.assign(scenario.normal, { quotaWindow, retryAfter });
  return withFault(scenario, ({ rate }) => ({
    quota: Math.ceil((rate * quotaWindow * dice.between(0.4, 0.95)) / 1000),
  }));
}

function brownout({ between }, { latency, deadline }) {
  return { latency: Math.min(deadline / 3, latency * between(3, 20)) };
}

function someFault({ between, pick }) {
  return pick({ errors: between(0.05, 0.6) }, { hangs: between(0.05, 0.4) }, { errors: 1 });
}

/** The caller's workers also serve a healthy route, which starves if they all wait on the sick one. */
function cascade(dice, fault) {
  const scenario = withFault(service(dice, { latency: dice.between(10, 300) }), fault);
  const { rate, latency } = scenario.normal;
  const busy = (2 * rate * latency) / 1000;
  const workers = Math.ceil(busy * dice.between(3, 10)) + 16;
  const pool = { workers, maxWait: scenario.deadline / 5, otherShare: 0.5, otherLatency: latency };
  return { ...scenario, clients: 1, pool };
}

function lowTraffic(dice) {
  const rate = dice.between(0.05, 1);
  const scenario = service(dice, { rate });
  const gap = 1000 / rate;
  const fault = someFault(dice);
  const starts = Array.from({ length: 8 }, (_, i) => (40 + 60 * i) * gap);
  const phases = starts.map((from) => ({ from, to: from + 20 * gap, ...fault }));
  return { ...scenario, clients: 1, duration: 540 * gap, phases };
}

/** The fault of `scenario`, cut into `count` steps. `conditions` takes each step's progress, from 0 to 1. */
function inSteps(scenario, count, conditions) {
  const { from, to } = scenario.phases[0];
  const edge = (step) => from + ((to - from) * step) / count;
  const phases = Array.from({ length: count }, (_, step) => ({
    from: edge(step),
    to: edge(step + 1),
    ...conditions((step + 1) / count),
  }));
  return { ...scenario, phases };
}

function errorRamp(dice) {
  const kind = dice.pick("errors", "errors", "hangs");
  const peak = dice.pick(0.6, 1);
  return inSteps(service(dice), 10, (progress) => ({ [kind]: peak * progress }));
}

function loadRamp(dice) {
  const scenario = service(dice);
  const { rate, workers, latency } = scenario.normal;
  const peak = ((1000 * workers) / latency) * dice.between(1.3, 3);
  return inSteps(scenario, 10, (progress) => ({ rate: rate + (peak - rate) * progress }));
}

/** The work gets slower and slower, as with a leak. */
function drift(dice) {
  const scenario = service(dice);
  const { latency } = scenario.normal;
  const factor = Math.min(scenario.deadline / 3 / latency, dice.between(3, 20));
  return inSteps(scenario, 12, (progress) => ({ latency: latency * factor ** progress }));
}

/** Latency drifts up to tenfold, but nothing queues and nothing fails. */
function healthyDrift(dice) {
  const scenario = service(dice);
  const { latency } = scenario.normal;
  const factor = Math.min(scenario.deadline / 3 / latency, dice.between(2, 10));
  const step = (progress) => ({ fault: false, latency: latency * factor ** progress });
  return {
    ...healthy(scenario, { maxLatency: 0.6 * scenario.deadline }),
    phases: inSteps(scenario, 12, step).phases,
  };
}

function anyFault(dice, { normal, deadline }) {
  return dice.pick(
    { errors: 1 },
    { hangs: 1 },
    { errors: dice.between(0.1, 0.7) },
    { hangs: dice.between(0.05, 0.4) },
    brownout(dice, { ...normal, deadline }),
    fewerWorkers(dice, normal),
  );
}

function flapping(dice) {
  const scenario = service(dice);
  const { from, to } = scenario.phases[0];
  const count = Math.round(dice.between(3, 12));
  const period = (to - from) / count;
  const length = period * dice.between(0.2, 0.7);
  const fault = anyFault(dice, scenario);
  const starts = Array.from({ length: count }, (_, i) => from + i * period);
  return { ...scenario, phases: starts.map((start) => ({ from: start, to: start + length, ...fault })) };
}

function twoInARow(dice) {
  const scenario = service(dice);
  return inSteps(scenario, 2, () => anyFault(dice, scenario));
}

/** The caller sets no deadline, and a person gives up after 30 s. The upstream is far quicker than that. */
function noDeadline(dice, fault) {
  const given = { latency: dice.between(20, 200), deadline: 30_000, length: dice.between(20_000, 90_000) };
  const scenario = service(dice, { ...given, rate: dice.between(10, 40) });
  return { ...withFault(scenario, () => fault(scenario)), ownDeadline: false };
}

/** The function is not marked `idempotent`, so it may be run again but not twice at once. */
function unmarked(dice) {
  const scenario = service(dice);
  const fault = dice.pick({ hangs: dice.between(0.02, 0.5) }, anyFault(dice, scenario));
  return { ...withFault(scenario, () => fault), marked: false };
}

/** Faults that change over time, and calls that tell the policy less. */
const SHAPES = {
  errorRamp,
  loadRamp,
  drift,
  healthyDrift,
  flapping,
  twoInARow,
  noDeadline: (dice) => noDeadline(dice, (scenario) => anyFault(dice, scenario)),
  unmarked,
  plainCalls: (dice) => ({
    ...noDeadline(dice, () => dice.pick({ hangs: 1 }, { hangs: dice.between(0.02, 0.4) })),
    marked: false,
  }),
  healthyPlain: (dice) => ({ ...dice.pick(healthyMixed, healthyBursts, healthyCold)(dice), marked: false }),
};

/** One fault that begins and ends at once, or none. */
const KINDS = {
  healthyMixed,
  healthySlow: (dice) => healthy(slowService(dice)),
  healthyBursts,
  healthyCold,
  healthyNoisy,
  blips,
  outage: (dice) => withFault(service(dice), () => ({ errors: 1 })),
  blackhole: (dice) => withFault(service(dice), () => ({ hangs: 1 })),
  longOutage,
  errors: (dice) => withFault(service(dice), () => ({ errors: dice.between(0.05, 0.8) })),
  hangs: (dice) => withFault(service(dice), () => ({ hangs: dice.between(0.02, 0.5) })),
  deadShard: (dice) => withFault(service(dice), () => ({ deadKeys: dice.between(0.1, 0.6) })),
  slowPath: (dice) =>
    withFault(service(dice), ({ deadline }) => ({ pathDelay: deadline * dice.between(0.1, 0.6) })),
  brownout: (dice) => withFault(service(dice), (normal) => brownout(dice, normal)),
  lostCapacity: (dice) => withFault(service(dice), (normal) => fewerWorkers(dice, normal)),
  spike: (dice) =>
    withFault(service(dice), ({ workers, latency }) => ({
      rate: ((1000 * workers) / latency) * dice.between(1.3, 2.5),
    })),
  shedding,
  quota: (dice) => quota(dice, true),
  bareQuota: (dice) => quota(dice, false),
  unsafe: (dice) => ({ ...withFault(service(dice), () => someFault(dice)), unsafe: dice.pick(0.3, 1) }),
  cascadeHang: (dice) => cascade(dice, () => ({ hangs: dice.pick(1, 1, 0.3) })),
  cascadeSlow: (dice) => cascade(dice, (normal) => brownout(dice, normal)),
  slowFaulty: (dice) => withFault(slowService(dice), () => someFault(dice)),
  lowTraffic,
};

/** `rounds` scenarios of each kind. */
export function generate(seed, rounds) {
  const draw = (kinds, dice) => {
    const oneOfEach = () => Object.entries(kinds).map(([kind, make]) => ({ kind, ...make(dice) }));
    return Array.from({ length: rounds }, oneOfEach).flat();
  };
  return [...draw(KINDS, diceOf(seed)), ...draw(SHAPES, diceOf(seed + 1_000_000))];
}
