// Installs the packed tarball in an empty folder, and runs every JavaScript program of the docs there.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { describe, test } from "node:test";
import { Registry as PromRegistry } from "prom-client";
import { Policy } from "tripline";
import { registerMetrics } from "tripline/prom-client";
import { emptyFolder, provided, run } from "../../e2e/runtimes/harness.mjs";

const read = (path) => readFileSync(path, "utf8");
const PAGES = readdirSync("docs")
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

const cwd = await emptyFolder();
writeFileSync(join(cwd, "package.json"), "{}");
await run(["npm", "install", "--prefer-offline", provided("TRIPLINE_TARBALL")], { cwd });
for (const library of ["@opentelemetry", "express", "hono", "prom-client", "undici"]) {
  symlinkSync(resolve("node_modules", library), join(cwd, "node_modules", library));
}
writeFileSync(join(cwd, "tripline.yml"), read("docs/config.md").match(/```yaml\n(.*?)```/s)[1]);

/** A sample that exports something, or needs a server's address, is run by the tests of its client. */
function programsOf(page) {
  const samples = read(page).matchAll(/^```js\n(.*?)^```\n(?:\n```text\n(.*?)\n```)?/gms);
  const programs = Array.from(samples, ([, code, output]) => ({ code, output }));
  return programs.filter(({ code }) => !/^export |process\.env/m.test(code));
}

let programsRun = 0;

async function printedBy(code) {
  const file = `sample-${++programsRun}.mjs`;
  writeFileSync(join(cwd, file), code);
  const { stdout } = await run(["sh", "-c", `"$0" ${file} 2>&1`, process.execPath], { cwd });
  return stdout.trimEnd();
}

/** A comment on a line of its own, or after `console.log`, is a line that is printed. `...` stands for its rest. */
function assertCommentsArePrinted(code, printed) {
  let lines = printed.split("\n");
  for (const [, text, rest] of code.matchAll(/^(?:console\.log.*; )?\/\/ (.*?)(\.\.\.)?$/gm)) {
    const isTheLine = (line) => (rest ? line.startsWith(text) : line === text);
    const index = lines.findIndex(isTheLine);
    assert.notEqual(index, -1, `"${text}" is not in its place in:\n${printed}`);
    lines = lines.slice(index + 1);
  }
}

const withoutJitter = (text) => text.replaceAll(/retry in \d+ms/g, "retry in a moment");

describe("a program prints what its comments, or the block after it, say", { concurrency: 4 }, () => {
  for (const page of PAGES) {
    for (const [index, { code, output }] of programsOf(page).entries()) {
      test(`${page}, program ${index + 1}`, async () => {
        const printed = await printedBy(code);
        assertCommentsArePrinted(code, printed);
        if (output) assert.equal(withoutJitter(printed), withoutJitter(output));
      });
    }
  }
});

test("the first page shows the output of both its programs", () => {
  assert.equal(programsOf("docs/javascript.md").filter(({ output }) => output).length, 2);
});

test("the README's example retries and gets its flights", async () => {
  assert.equal(
    withoutJitter(await printedBy(programsOf("README.md")[0].code)),
    "flights: attempt 1 failed, retry in a moment (connection reset)\n[ 'LH 400', 'BA 117' ] CLOSED",
  );
});

test("every page with Rust samples is among the crate's doctests", () => {
  const doctests = read("bindings/native/src/manual.rs");
  for (const page of PAGES.filter((page) => read(page).includes("```rust"))) {
    assert.ok(doctests.includes(page), `${page} is missing`);
  }
});

test("every metric is listed", () => {
  const promRegistry = new PromRegistry();
  registerMetrics(new Policy("any"), promRegistry);
  const names = promRegistry.getMetricsAsArray().map(({ name }) => name.replace(/^[^_]+_/, ""));
  assert.deepEqual(
    names.filter((name) => !read("docs/metrics.md").includes(`\`${name}\``)),
    [],
  );
});
