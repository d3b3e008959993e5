// `tripline/otel`: the metrics as OpenTelemetry's observable instruments. They are read at each collection.

import { type BatchObservableCallback, type Meter, metrics, type Observable } from "@opentelemetry/api";
import { Registry } from "tripline";
import type { Family, MetricSource } from "../telemetry.js";

export type { MetricSource };

function createInstrument(meter: Meter, { name, help, type }: Family, suffix: string): Observable {
  const options = { description: help };
  if (type === "gauge") return meter.createObservableGauge(name, options);
  if (type === "counter") return meter.createObservableCounter(name, options);
  // There is no observable histogram, and as counters its parts would reach Prometheus with `_total` added.
  return meter.createObservableUpDownCounter(name + suffix, options);
}

/** Observes the metrics of `source` on a meter, by default the global provider's. Gives a function that stops it. */
export function registerMetrics(
  source: MetricSource,
  meter: Meter = metrics.getMeter("tripline"),
): () => void {
  const { families, scrape } = Registry.measure(source);
  const groups = families.flatMap((family) =>
    Array.from(new Set(family.series.map(({ suffix }) => suffix)), (suffix) => ({
      instrument: createInstrument(meter, family, suffix),
      members: family.series.filter((series) => series.suffix === suffix),
    })),
  );

  const observe: BatchObservableCallback = (result) => {
    for (const [name, row] of scrape()) {
      for (const { instrument, members } of groups) {
        for (const { column, labels } of members) {
          if (!Number.isNaN(row[column])) result.observe(instrument, row[column], { name, ...labels });
        }
      }
    }
  };
  const instruments = groups.map(({ instrument }) => instrument);
  meter.addBatchObservableCallback(observe, instruments);
  return () => meter.removeBatchObservableCallback(observe, instruments);
}
