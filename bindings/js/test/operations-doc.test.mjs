// Runs the samples of the pages for operators. A comment in a sample is text that it must print.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Registry as PromRegistry } from "prom-client";
import { Policy } from "tripline";
import { registerMetrics } from "tripline/prom-client";

const doc = readFileSync("docs/operations.md", "utf8");

for (const page of ["docs/operations.md", "docs/cache.md", "docs/keys.md"]) {
  test(`the samples of ${page} print what they say`, () => {
    const samples = Array.from(
      readFileSync(page, "utf8").matchAll(/^```js\n(.*?)^```/gms),
      ([, code]) => code,
    );
    assert.ok(samples.length > 0);
    for (const input of samples) {
      const printed = execFileSync(process.execPath, ["--input-type=module"], { input, encoding: "utf8" });
      for (const [, text] of input.matchAll(/^(?:console\.log.*; )?\/\/ (.*)$/gm)) {
        assert.ok(printed.includes(text), `${text} is not in\n${printed}`);
      }
    }
  });
}

test("every metric is listed", () => {
  const promRegistry = new PromRegistry();
  registerMetrics(new Policy("any"), promRegistry);
  const names = promRegistry.getMetricsAsArray().map(({ name }) => name.replace(/^[^_]+_/, ""));
  assert.deepEqual(
    names.filter((name) => !doc.includes(`\`${name}\``)),
    [],
  );
});
