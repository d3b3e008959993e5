// Installs the packed tarball in an empty folder, and runs the JavaScript samples of the docs there.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { emptyFolder, provided, run } from "../../e2e/runtimes/harness.mjs";

const cwd = await emptyFolder();
await writeFile(join(cwd, "package.json"), "{}");
await run(["npm", "install", "--prefer-offline", provided("TRIPLINE_TARBALL")], { cwd });

async function runSamples(page) {
  const outputs = [];
  for (const [, code] of (await readFile(page, "utf8")).matchAll(/^```js\n(.*?)^```/gms)) {
    await writeFile(join(cwd, "sample.mjs"), code);
    outputs.push(await run([process.execPath, "sample.mjs"], { cwd }));
  }
  return outputs;
}

test("the README's example retries and gets its flights", async () => {
  const [{ stdout, stderr }] = await runSamples("README.md");
  assert.equal(stdout, "[ 'LH 400', 'BA 117' ] CLOSED\n");
  assert.match(stderr, /amadeus: attempt 1 failed, retry in \d+ms \(connection reset\)/);
});

test("the samples of the page on limits hold their own assertions", async () => {
  assert.equal((await runSamples("docs/limits.md")).length, 4);
});

test("the samples of the JavaScript page hold their own assertions", async () => {
  assert.equal((await runSamples("docs/javascript.md")).length, 10);
});
