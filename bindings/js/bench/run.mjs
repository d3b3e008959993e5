// The JavaScript benchmarks. Arguments keep only the rows and sections whose names contain one of them.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { figureFrom, interleaved, printHead, printRow } from "./table.mjs";

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const breaker = ["breaker"];
const three = ["retry", "breaker", "timeout"];
const five = ["fallback", "retry", "breaker", "bulkhead", "timeout"];
const fullQueue = { parts: ["bulkhead"], concurrency: 10, queue: 1000, inFlight: 1000 };
const both = ["cockatiel", "opossum"];

/** Name, shape, peers of which the fastest counts, and the target ratio if there is one. */
const ROWS = [
  ["standard", { parts: three, preset: "standard" }, both, 4],
  ["standard, 1,000 in flight", { parts: three, preset: "standard", inFlight: 1000 }, both, 3],
  ["retry + breaker + timeout", { parts: three }, both, 4],
  ["retry + breaker + timeout, 1,000 in flight", { parts: three, inFlight: 1000 }, both, 3],
  ["all five parts", { parts: five }, ["cockatiel"], 8],
  ["breaker alone", { parts: breaker }, ["opossum"], 2],
  ["refusal by an open breaker", { parts: breaker, open: true }, ["cockatiel"], 4],
  ["a full queue", fullQueue, ["cockatiel"], 1],
  ["fail-over, listed", { parts: three, preset: "standard", order: "listed" }, ["a plain policy"], 0.67],
  ["fail-over, fastest", { parts: three, preset: "standard", order: "fastest" }, ["a plain policy"], 0.67],
  ["weighted limit", { limit: "weighted" }, ["rate-limiter-flexible", "bottleneck"], 2],
  ["cost limit, sliding", { limit: "tokens" }, ["rate-limiter-flexible"], 2],
  ["prioritised queue, 1,000 in flight", { limit: "prioritised", inFlight: 1000 }, ["p-queue"], 2],
  [
    "other: heap per policy, 10,000 policies",
    { parts: breaker, heap: true, policies: 10_000 },
    ["cockatiel"],
  ],
  ["other: a timeout of 100 ms", { parts: three, timeout: 100 }, both],
  ["other: breaker, both timing calls", { parts: breaker, timed: true }, ["cockatiel"]],
  ["other: breaker, the peer not timing calls", { parts: breaker }, ["cockatiel"]],
  ["other: 10% failures, no retry", { parts: ["breaker", "timeout"], failEvery: 10 }, both],
  ["other: 100% failures, fallback", { parts: ["fallback", "timeout"], failEvery: 1 }, ["cockatiel"]],
  [
    "other: 10% failures, retried, 1,000 in flight",
    { parts: three, failEvery: 10, inFlight: 1000, attempts: 9 },
    both,
  ],
  ["other: the caller passes a signal", { parts: three, signal: true }, ["cockatiel"]],
  ["other: the work reads its signal", { parts: three, readsSignal: true }, ["cockatiel"]],
  ["other: a success listener", { parts: three, listener: true }, both],
  ["other: time window", { parts: three, timeWindow: true }, both],
  ["other: window of 10", { parts: three, window: 10 }, both],
  ["other: window of 100,000", { parts: three, window: 100_000 }, both],
  ["other: 10,000 policies in turn", { parts: three, policies: 10_000 }, both],
  // cockatiel's own stack takes minutes over this one.
  ["other: 100,000 in flight", { parts: three, inFlight: 100_000 }, ["opossum"]],
];

const filters = process.argv.slice(2);
const isWanted = (name) => filters.length === 0 || filters.some((filter) => name.includes(filter));

function compare(name, unit, [ours, ...theirs], peers, target) {
  const best = Math.min(...theirs);
  const show = (figure) => `${figure.toFixed(unit === "ms" ? 1 : 0)} ${unit}`;
  const verdict = target ? `${target}x: ${best / ours >= target ? "met" : "MISSED"}` : "";
  const peer = `${peers[theirs.indexOf(best)]} ${show(best)}`;
  printRow(name.replace("other: ", ""), show(ours), peer, `${(best / ours).toFixed(2)}x`, verdict);
}

printHead(`Node ${process.versions.node}`, "tripline", "Best peer", "Ratio", "Target");
for (const [name, shape, peers, target] of ROWS.filter(([name]) => isWanted(name))) {
  const measure = (library) => () => figureFrom("measure.mjs", library, JSON.stringify(shape));
  compare(
    name,
    shape.heap ? "B" : "ns",
    interleaved(ROUNDS, ["tripline", ...peers].map(measure)),
    peers,
    target,
  );
}
for (const [name, shape] of [
  ["floor: two clock readings and a `then`", { parts: breaker }],
  ["floor: the same in a promise that a timeout can end", { parts: three }],
  ["floor: a full queue that times its calls and keeps their async context", fullQueue],
].filter(([name]) => isWanted(name))) {
  const [nanos] = interleaved(ROUNDS, [() => figureFrom("measure.mjs", "floor", JSON.stringify(shape))]);
  printRow(name, `${nanos.toFixed(0)} ns`, "", "", "");
}
if (isWanted("import to first result")) {
  const measurements = ["tripline", "cockatiel"].map((library) => () => figureFrom("start.mjs", library));
  compare("import to first result", "ms", interleaved(21, measurements), ["cockatiel"], 0.67);
}
if (isWanted("size")) {
  const kilobytes =
    gzipSync(readFileSync(fileURLToPath(import.meta.resolve("tripline"))), { level: 9 }).length / 1000;
  printRow(
    "main entry, gzipped",
    `${kilobytes.toFixed(1)} kB`,
    "",
    "",
    `220 kB: ${kilobytes <= 220 ? "met" : "MISSED"}`,
  );
}
for (const section of ["http", "keys", "scrape"].filter(isWanted)) await import(`./${section}.mjs`);
