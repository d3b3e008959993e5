// `tripline/prom-client`: the metrics in a prom-client registry. They are read when it is scraped.

import { type Metric, type Registry as PromRegistry, type RegistryContentType, register } from "prom-client";
import { internals } from "tripline";
import type { Family, MetricSource, Rows } from "../telemetry.js";

export type { MetricSource };

type Labels = Record<string, string>;

interface Sample {
  metricName: string;
  labels: Labels;
  /** prom-client formats these once, however many samples have them. */
  sharedLabels: Labels;
  value: number;
}

/** prom-client's own classes can only be told of each observation, so this one is shaped like them. */
class PulledMetric {
  /** prom-client drops a counter's `_total` from it for OpenMetrics. */
  name: string;
  readonly help: string;
  readonly type: string;
  /** How `AggregatorRegistry` joins the workers of a cluster. */
  readonly aggregator: string;
  readonly #series: Family["series"];
  readonly #scrape: () => Rows;

  constructor(family: Family, scrape: () => Rows) {
    this.name = family.name;
    this.help = family.help;
    this.type = family.type;
    this.aggregator = /_(state|rate)$/.test(family.name) ? "max" : "sum";
    this.#series = family.series;
    this.#scrape = scrape;
  }

  async get(): Promise<object> {
    const { values, ...metric } = await this.getForPromString();
    const flat = values.map(({ metricName, labels, sharedLabels, value }) => ({
      metricName,
      labels: { ...labels, ...sharedLabels },
      value,
    }));
    return { ...metric, values: flat };
  }

  async getForPromString(): Promise<{ values: Sample[] }> {
    const { name, help, type, aggregator } = this;
    const series = this.#series.map((it) => ({ ...it, metricName: name + it.suffix }));
    const metric = { name, help, type, aggregator, values: [] as Sample[] };
    for (const [policy, row] of this.#scrape()) {
      if (Number.isNaN(row[series[0].column])) continue;
      const labels = { name: policy };
      for (const { metricName, labels: sharedLabels, column } of series) {
        metric.values.push({ metricName, labels, sharedLabels, value: row[column] });
      }
    }
    return metric;
  }

  /** The totals are the policies' own, and are never reset. */
  reset(): void {}
}

/** Adds the metrics of `source` to a prom-client registry. Gives a function that removes them. */
export function registerMetrics(
  source: MetricSource,
  promRegistry: PromRegistry<RegistryContentType> = register,
): () => void {
  const { families, scrape } = internals.measure(source);
  // A scrape asks every family in one turn, and they all get the same moment.
  let rows: Rows | undefined;
  const scrapeOnce = (): Rows => {
    if (rows === undefined) {
      rows = scrape();
      queueMicrotask(() => {
        rows = undefined;
      });
    }
    return rows;
  };

  const metrics = new Map(
    families.map((family) => [family.name, new PulledMetric(family, scrapeOnce) as unknown as Metric]),
  );
  for (const metric of metrics.values()) promRegistry.registerMetric(metric);
  return () => {
    for (const [name, metric] of metrics) {
      if (promRegistry.getSingleMetric(name) === metric) promRegistry.removeSingleMetric(name);
    }
  };
}
