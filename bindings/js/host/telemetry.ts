// Reads the metrics out of the engine, for `tripline/prom-client` and `tripline/otel`.

import * as engine from "../generated/engine.js";
import { invalid } from "./errors.js";
import { Failover } from "./failover/failover.js";
import { Policy } from "./policy.js";
import type { Registry } from "./registry.js";
import { loadEngine } from "./wasm.js";

/** What is measured. A collection is read again at each scrape, so it may change. */
export type MetricSource = Registry | Policy | Failover | readonly Policy[] | ReadonlySet<Policy>;

/** @internal */
export interface Series {
  suffix: string;
  labels: Record<string, string>;
  /** Its place in a row. */
  column: number;
}

/** @internal */
export interface Family {
  name: string;
  help: string;
  type: "counter" | "gauge" | "summary" | "histogram";
  series: Series[];
}

/** For each policy name, the value of every series: NaN where the policy lacks the part. @internal */
export type Rows = Map<string, Float64Array>;

function scrapeRegistry(registry: Registry): Rows {
  const names: string[] = [];
  const values = engine.scrapeRegistry(registry.members.core, registry.now(), names);
  registry.attend();
  const width = values.length / names.length;
  return new Map(names.map((name, index) => [name, values.subarray(index * width, (index + 1) * width)]));
}

function scrapePolicies(policies: Iterable<Policy>): Rows {
  const byName = new Map<string, Set<Policy>>();
  for (const policy of policies) {
    if (!(policy instanceof Policy)) throw invalid("each member of the source", policy, "a Policy");
    if (!policy.handle.isFreed) byName.set(policy.name, (byName.get(policy.name) ?? new Set()).add(policy));
  }
  const rows: Rows = new Map();
  for (const [name, namesakes] of byName) {
    const handles = Array.from(namesakes, (policy) => policy.handle);
    const ids = Uint32Array.from(handles, (handle) => handle.id);
    const times = Float64Array.from(handles, (handle) => handle.clock.now());
    rows.set(name, engine.scrapePolicies(ids, times));
  }
  // Reading may have moved a breaker.
  for (const namesakes of byName.values()) for (const { handle } of namesakes) handle.attend();
  return rows;
}

/** @internal */
export function measure(source: MetricSource): { families: Family[]; scrape(): Rows } {
  loadEngine();
  const families: Family[] = engine.metricFamilies();
  for (const [column, series] of families.flatMap((family) => family.series).entries())
    series.column = column;

  if ((source as Registry | undefined)?.members?.core instanceof engine.Members) {
    return { families, scrape: () => scrapeRegistry(source as Registry) };
  }
  if (source instanceof Failover) {
    return { families, scrape: () => scrapePolicies(source.targets.listed.map(({ policy }) => policy)) };
  }
  const policies = source instanceof Policy ? [source] : source;
  if (!Array.isArray(policies) && !(policies instanceof Set)) {
    throw invalid("the source", source, "a Registry, a Policy, a Failover, or an array or Set of policies");
  }
  // A wrong member is reported now, and not at the first scrape.
  scrapePolicies(policies);
  return { families, scrape: () => scrapePolicies(policies) };
}
