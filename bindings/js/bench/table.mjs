// What the benchmarks share: running a measurement in a fresh process, and printing Markdown.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export function median(figures) {
  return figures.toSorted((a, b) => a - b)[figures.length >> 1];
}

export function figureFrom(script, ...args) {
  const path = fileURLToPath(new URL(script, import.meta.url));
  return Number(execFileSync(process.execPath, ["--expose-gc", path, ...args], { encoding: "utf8" }));
}

/** The median of each measurement. They take turns, so that a slow spell of the machine hits all alike. */
export function interleaved(rounds, measurements) {
  const figures = measurements.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, measure] of measurements.entries()) figures[index].push(measure());
  }
  return figures.map(median);
}

export function printRow(...cells) {
  console.log(`| ${cells.join(" | ")} |`);
}

export function printHead(...cells) {
  console.log();
  printRow(...cells);
  printRow(...cells.map(() => "---"));
}
