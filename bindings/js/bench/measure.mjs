// Measures one library on one case, in a process of its own, and prints the figure.

import { setImmediate as nextTurn } from "node:timers/promises";
import { buildCall } from "./cases.mjs";
import { median } from "./table.mjs";

const ignore = () => {};

async function nanosPerCall(library, shape) {
  const call = await buildCall(library, shape);
  // bottleneck takes milliseconds over each call.
  const batch = shape.inFlight ?? (library === "bottleneck" ? 10 : 1000);
  const canFail = shape.open || shape.failEvery;
  const runBatch = async () => {
    if (shape.inFlight) {
      const calls = new Array(batch);
      for (let index = 0; index < batch; index++) calls[index] = call();
      for (const pending of calls) await pending;
    } else if (canFail) {
      for (let index = 0; index < batch; index++) await call().then(ignore, ignore);
    } else {
      for (let index = 0; index < batch; index++) await call();
    }
    await nextTurn();
  };
  const slice = async (millis) => {
    const started = performance.now();
    let calls = 0;
    for (; performance.now() - started < millis; calls += batch) await runBatch();
    return ((performance.now() - started) * 1e6) / calls;
  };
  await slice(200);
  const slices = [];
  while (slices.length < 5) slices.push(await slice(40));
  return median(slices);
}

async function bytesPerPolicy(library, { policies, ...shape }) {
  const used = () => {
    gc();
    gc();
    // `external` covers array buffers and wasm memory.
    const { heapUsed, external } = process.memoryUsage();
    return heapUsed + external;
  };
  await (await buildCall(library, shape))();
  const before = used();
  const call = await buildCall(library, { ...shape, policies });
  for (let index = 0; index < policies; index++) await call();
  const after = used();
  await call();
  return (after - before) / policies;
}

const [library, json] = process.argv.slice(2);
const shape = JSON.parse(json);
console.log(await (shape.heap ? bytesPerPolicy : nanosPerCall)(library, shape));
process.exit(0);
