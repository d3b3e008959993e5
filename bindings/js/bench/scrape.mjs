// Times a Prometheus scrape of 1,000 policies that have all five parts.

import { Counter, Gauge, Histogram, Registry as PromRegistry } from "prom-client";
import { Registry } from "tripline";
import { registerMetrics } from "tripline/prom-client";

const POLICIES = 1_000;
const SCRAPES = 15;

const settings = { preset: "standard", bulkhead: {}, rateLimiter: {} };
const names = Array.from({ length: POLICIES }, (_, index) => `upstream-${index}`);
const registry = new Registry({ policies: Object.fromEntries(names.map((name) => [name, settings])) });
for (const name of names) await registry.get(name).execute(() => {});
const ours = new PromRegistry();
registerMetrics(registry, ours);

/** The same series in prom-client's own classes, as a hand-made exporter would keep them. */
async function plainCopy() {
  const copy = new PromRegistry();
  for (const { name, help, type, values } of await ours.getMetricsAsJSON()) {
    const options = { name, help, registers: [copy], labelNames: Object.keys(values[0]?.labels ?? {}) };
    if (type === "histogram") {
      const buckets = [...new Set(values.map(({ labels }) => Number(labels.le)))].filter(Number.isFinite);
      const histogram = new Histogram({ ...options, labelNames: ["name"], buckets });
      for (const name of names) histogram.observe({ name }, 0);
      continue;
    }
    for (const [sample, members] of Map.groupBy(values, ({ metricName }) => metricName)) {
      const metric = new (type === "counter" ? Counter : Gauge)({ ...options, name: sample });
      for (const { labels, value } of members) metric.inc(labels, value);
    }
  }
  return copy;
}

async function timeScrape(promRegistry) {
  const started = performance.now();
  const text = await promRegistry.metrics();
  return { ms: performance.now() - started, series: text.match(/^\w/gm).length };
}

const first = await timeScrape(ours);
const rows = [
  { label: "tripline/prom-client", promRegistry: ours, scrapes: [] },
  { label: "the same series in prom-client's own classes", promRegistry: await plainCopy(), scrapes: [] },
];
for (let round = 0; round < SCRAPES; round++) {
  for (const { promRegistry, scrapes } of rows) scrapes.push(await timeScrape(promRegistry));
}

console.log(
  `| A scrape of ${POLICIES.toLocaleString("en")} policies | Series | ms | Target |\n|---|---|---|---|`,
);
for (const { label, promRegistry, scrapes } of rows) {
  const { ms, series } = scrapes.sort((a, b) => a.ms - b.ms)[SCRAPES >> 1];
  console.log(
    `| ${label}, median | ${series} | ${ms.toFixed(0)} | ${promRegistry === ours ? "under 100" : ""} |`,
  );
}
console.log(`| tripline/prom-client, a process's first | ${first.series} | ${first.ms.toFixed(0)} | |`);
