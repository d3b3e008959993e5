// `tripline/otel`: spans, and the metrics as OpenTelemetry's observable instruments, read at each collection.

import { type BatchObservableCallback, type Meter, metrics, type Observable } from "@opentelemetry/api";
import { internals } from "tripline";
import type { Family, MetricSource, Rows } from "../telemetry.js";

export { instrument } from "../tracing.js";
export type { MetricSource };

function createInstrument(meter: Meter, { name, help, type }: Family, suffix: string): Observable {
  const options = { description: help };
  if (type === "gauge") return meter.createObservableGauge(name, options);
  if (type === "counter") return meter.createObservableCounter(name, options);
  // There is no observable histogram, and as counters its parts would reach Prometheus with `_total` added.
  return meter.createObservableUpDownCounter(name + suffix, options);
}

function read(row: Float64Array | undefined, column: number): number | undefined {
  return row === undefined || Number.isNaN(row[column]) ? undefined : row[column];
}

type Scrapes = Set<() => Rows>;

/** A meter has one callback for all its sources, so that a source which takes over a name leaves no gap. */
const scrapesOf = new WeakMap<Meter, Scrapes>();

function observe(meter: Meter, families: Family[]): Scrapes {
  const groups = families.flatMap((family) =>
    Array.from(new Set(family.series.map(({ suffix }) => suffix)), (suffix) => ({
      instrument: createInstrument(meter, family, suffix),
      isGauge: family.type === "gauge",
      allSeries: family.series.filter((series) => series.suffix === suffix),
    })),
  );

  const scrapes: Scrapes = new Set();
  let earlier: Rows = new Map();
  const collect: BatchObservableCallback = (result) => {
    const rows: Rows = new Map([...scrapes].flatMap((scrape) => [...scrape()]));
    for (const name of new Set([...rows.keys(), ...earlier.keys()])) {
      const row = rows.get(name);
      const earlierRow = earlier.get(name);
      for (const { instrument, allSeries, isGauge } of groups) {
        for (const { column, labels } of allSeries) {
          let value = read(row, column);
          // The SDK repeats a series' last value for ever, so a breaker that is gone would stay open.
          if (isGauge && read(earlierRow, column) !== undefined) value ??= 0;
          if (value !== undefined) result.observe(instrument, value, { name, ...labels });
        }
      }
    }
    earlier = rows;
  };
  meter.addBatchObservableCallback(
    collect,
    groups.map(({ instrument }) => instrument),
  );
  return scrapes;
}

/** Observes the metrics of `source` on a meter, by default the global provider's. Gives a function that stops it. */
export function registerMetrics(
  source: MetricSource,
  meter: Meter = metrics.getMeter("tripline"),
): () => void {
  const { families, scrape } = internals.measure(source);
  const scrapes = scrapesOf.get(meter) ?? observe(meter, families);
  scrapesOf.set(meter, scrapes.add(scrape));
  return () => void scrapes.delete(scrape);
}
