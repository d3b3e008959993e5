// Plays every scenario against every contender. README.md lists the options.
import { pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { replaceGlobals } from "./clock.mjs";
import { CONTENDERS } from "./contenders.mjs";
import { ratios, summarize, summaryTable, tableByKind } from "./report.mjs";
import { play, prepare } from "./world.mjs";

const { values: options } = parseArgs({
  options: {
    json: { type: "boolean" },
    seeds: { type: "string", default: "1" },
    rounds: { type: "string", default: "15" },
    kinds: { type: "string", default: "" },
    contenders: { type: "string" },
    scenarios: { type: "string" },
  },
});

function usageError(message) {
  console.error(message);
  process.exit(2);
}

function wholeNumber(name, text) {
  if (!/^[1-9]\d*$/.test(text)) usageError(`--${name} takes a whole number from 1, not "${text}"`);
  return Number(text);
}

const asked = options.contenders?.split(",") ?? Object.keys(CONTENDERS);
const unknown = asked.find((name) => !Object.hasOwn(CONTENDERS, name));
if (unknown !== undefined)
  usageError(`No contender "${unknown}". There are: ${Object.keys(CONTENDERS).join(", ")}`);
// Harm is measured against no protection, so that always runs.
const names = [...new Set(["none", ...asked])];
const subjects = asked.filter((name) => name === "standard" || name === "patient");

const seeds = options.seeds.split(",").map((seed) => wholeNumber("seeds", seed));
const rounds = wholeNumber("rounds", options.rounds);
const { generate } = await import(options.scenarios ? pathToFileURL(options.scenarios) : "./scenarios.mjs");
const scenarios = seeds
  .flatMap((seed) =>
    generate(seed, rounds).map((scenario, index) => ({ ...scenario, id: seed * 1000 + index })),
  )
  .filter(({ kind }) => new RegExp(options.kinds).test(kind));
if (scenarios.length === 0) usageError(`No kind of scenario matches "${options.kinds}"`);

function playAll(scenario) {
  const { id, kind } = scenario;
  const world = prepare(scenario, id);
  return names.map((contender) => ({ id, kind, contender, ...play(world, CONTENDERS[contender]) }));
}

function main() {
  replaceGlobals();
  const rows = scenarios.flatMap(playAll);
  const summary = summarize(rows);
  const line = subjects.map((subject) => ratios(summary, subject)).join("\n");
  if (options.json) console.log(JSON.stringify({ seeds, scenarios: scenarios.length, line, summary, rows }));
  else console.log([tableByKind(rows), summaryTable(summary), line].join("\n\n"));
  if (rows.some((row) => row.duplicates > 0)) process.exitCode = 1;
}

setImmediate(main);
