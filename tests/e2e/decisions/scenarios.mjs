// Three scenarios in the arena's format. Times are long and rates low, so that a busy machine's delays hardly count.

function scenario(kind, normal, fault) {
  return {
    kind,
    duration: 17_000,
    deadline: 2000,
    normal: { rate: 12, latency: 100, spread: 0, workers: 100, ...normal },
    phases: [{ from: 3000, to: 14_000, ...fault }],
  };
}

export const SCENARIOS = [
  scenario("outage", {}, { errors: 1 }),
  scenario("errors", {}, { errors: 0.3 }),
  scenario("spike", { rate: 10, workers: 2 }, { rate: 45 }),
];

export const generate = () => SCENARIOS;
