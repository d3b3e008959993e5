// Prints what each entry exports to `import` and to `require`, and whether the two share one engine.

import { createRequire } from "node:module";

const require = createRequire(import.meta.url);
const entries = {};
for (const path of Object.keys(require("tripline/package.json").exports)) {
  if (path.endsWith(".json")) continue;
  const name = `tripline${path.slice(1)}`;
  entries[name] = { imported: Object.keys(await import(name)), required: Object.keys(require(name)).sort() };
}
const { Policy, ResilienceError } = await import("tripline");
const shared = Policy === require("tripline").Policy;
console.log(JSON.stringify({ entries, shared, names: [Policy.name, ResilienceError.name] }));
