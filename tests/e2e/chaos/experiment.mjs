// Kills, hangs and slows the three upstreams in turn, under a steady load, and measures what clients see.

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { until } from "./support.mjs";

/** Requests arrive on time whether or not earlier ones were answered, as real users' do. */
const REQUESTS_PER_SECOND_EACH = 30;
const WARM_UP_MS = 3_000;
const FAULT_MS = 8_000;
const REST_MS = 7_000;
/** An upstream has recovered when so many answers in a row are its own. */
const RECOVERED_AFTER = 15;
const UPSTREAMS = ["users", "payments", "recommendations"];

const FAULTS = {
  killed: {
    begin: (service, name) => service.upstreams[name].kill(),
    end: (service, name) => service.upstreams[name].start(),
  },
  hung: {
    begin: (service, name) => service.upstreams[name].child.kill("SIGSTOP"),
    end: (service, name) => service.upstreams[name].child.kill("SIGCONT"),
  },
  slowed: {
    begin: (service, name) => service.delay(name, 5_000),
    end: (service, name) => service.delay(name, 0),
  },
};

/** Draws whole numbers below a bound. */
function seeded(seed) {
  let draws = 0;
  return (bound) => createHash("sha256").update(`${seed}/${draws++}`).digest().readUInt32BE() % bound;
}

function shuffled(items, random) {
  const left = [...items];
  return items.map(() => left.splice(random(left.length), 1)[0]);
}

function startLoad(service, random, now) {
  const requests = [];
  const answers = [];
  const accepted = [];
  const routes = {
    users: (n) => (n % 2 ? service.ask(`/users/${random(200)}`) : service.session(`token-${random(200)}`)),
    recommendations: () => service.ask(`/recommendations/${random(200)}`),
    async payments(n) {
      if (n % 2 && accepted.length > 0) return service.ask(`/payments/${accepted[random(accepted.length)]}`);
      const answer = await service.pay(`order-${n}`);
      if (answer.status < 300) accepted.push(`order-${n}`);
      return answer;
    },
  };
  const send = async (upstream, n) => {
    const request = { upstream, at: now() };
    requests.push(request);
    const { status, body } = await routes[upstream](n).catch(() => ({ status: 599 }));
    request.ms = now() - request.at;
    request.result = status >= 300 ? "failed" : body.degraded ? "fallback" : "served";
  };

  let sent = 0;
  const timer = setInterval(() => {
    for (const upstream of UPSTREAMS) answers.push(send(upstream, sent));
    sent++;
  }, 1_000 / REQUESTS_PER_SECOND_EACH);
  const stop = () => {
    clearInterval(timer);
    return Promise.all(answers);
  };
  return { requests, accepted, stop };
}

/** When the first unbroken run of real answers after `since` was complete. */
function recoveredAt(requests, upstream, since) {
  let run = 0;
  for (const request of requests.filter((it) => it.upstream === upstream && it.at >= since)) {
    run = request.result === "served" ? run + 1 : 0;
    if (run === RECOVERED_AFTER) return request.at + request.ms;
  }
}

const share = (requests, result) => requests.filter((it) => it.result === result).length / requests.length;

export async function runExperiment(service, seed) {
  const random = seeded(seed);
  const kinds = shuffled(Object.keys(FAULTS), random);
  const faults = shuffled(UPSTREAMS, random).map((upstream, index) => ({ upstream, kind: kinds[index] }));

  const started = performance.now();
  const now = () => performance.now() - started;
  const { requests, accepted, stop } = startLoad(service, random, now);
  const allWell = (since) => UPSTREAMS.every((upstream) => recoveredAt(requests, upstream, since));
  try {
    await Promise.all([sleep(WARM_UP_MS), until("the service is warm", () => allWell(0))]);
    for (const fault of faults) {
      fault.from = now();
      await FAULTS[fault.kind].begin(service, fault.upstream);
      await sleep(FAULT_MS);
      await FAULTS[fault.kind].end(service, fault.upstream);
      fault.to = now();
      await Promise.all([sleep(REST_MS), until(`${fault.upstream} recovers`, () => allWell(fault.to))]);
    }
  } finally {
    await stop();
  }

  const bystanders = requests.filter(({ upstream, at }) =>
    faults.some((fault) => fault.upstream !== upstream && at >= fault.from && at < fault.to),
  );
  const times = requests.map(({ ms }) => ms).sort((a, b) => a - b);
  const figures = {
    requests: requests.length,
    failed: share(requests, "failed"),
    bystandersFailed: share(bystanders, "failed"),
    bystandersServed: share(bystanders, "served"),
    fallbacks: await service.metric(/^tripline_fallbacks_total/),
    fallbacksFailed: await service.metric(/^tripline_fallbacks_total.*kind="failed"/),
    peakCapacity: await service.metric(/^gateway_peak_worker_ratio/),
    recoveryMs: Math.max(...faults.map(({ upstream, to }) => recoveredAt(requests, upstream, to) - to)),
    p99Ms: times[Math.floor(times.length * 0.99)],
  };
  return { figures, faults, requests, accepted };
}
