// A rate limit for each key, beside the libraries that people use for that.

import { figureFrom, interleaved, printHead, printRow } from "./table.mjs";

const ROUNDS = Number(process.env.ROUNDS ?? 3);

/** Name, what is measured, the number of keys, and the peers. bottleneck takes milliseconds for each call. */
const ROWS = [
  ["1,000 keys, execute", "execute", 1_000, ["rate-limiter-flexible", "bottleneck"]],
  ["1,000 keys, acquire and record", "acquire", 1_000, ["rate-limiter-flexible"]],
  ["50,000 keys, execute", "execute", 50_000, ["rate-limiter-flexible"]],
  ["1,000,000 keys, execute", "execute", 1_000_000, ["rate-limiter-flexible"]],
  ["1,000,000 keys, memory for each", "bytes", 1_000_000, ["rate-limiter-flexible"]],
];

printHead("Keyed limits", "tripline", "Peer", "Ratio");
for (const [name, figure, keys, peers] of ROWS) {
  const measure = (library) => () => figureFrom("measure-keys.mjs", library, figure, keys);
  const [ours, ...theirs] = interleaved(ROUNDS, ["tripline", ...peers].map(measure));
  const show = (value) => `${value.toFixed(0)} ${figure === "bytes" ? "B" : "ns"}`;
  for (const [index, peer] of peers.entries()) {
    printRow(name, show(ours), `${peer} ${show(theirs[index])}`, `${(theirs[index] / ours).toFixed(2)}x`);
  }
}
const healthMs = figureFrom("measure-keys.mjs", "tripline", "health", 1_000_000);
printRow("1,000,000 keys, a health check", `${healthMs.toFixed(1)} ms`, "", "");
