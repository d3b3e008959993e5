// The HTTP suites again on Node 24, whose fetch is another, and with the other major versions of undici.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { emptyFolder, provided, run } from "../runtimes/harness.mjs";

async function passesOnNode24(suite, env) {
  const file = `bindings/js/test/${suite}.test.mjs`;
  const { stdout } = await run([provided("NODE24"), "--expose-gc", "--test-reporter=tap", file], { env });
  assert.match(stdout, /^# pass [1-9]/m);
}

for (const suite of [
  "fetch",
  "fetch-requests",
  "undici",
  "undici-compose",
  "uploads",
  "clients",
  "servers",
  "blame",
  "resend",
]) {
  test(`${suite} on Node 24`, () => passesOnNode24(suite));
}

// undici 6 lacks the interceptors and the kind of handler that the second suite uses.
for (const [major, suites] of [
  [6, ["undici", "uploads", "bodies"]],
  [8, ["undici", "undici-compose", "uploads", "bodies"]],
]) {
  test(`the interceptor with undici ${major}`, async () => {
    const cwd = await emptyFolder();
    await writeFile(join(cwd, "package.json"), "{}");
    await run(["npm", "install", "--prefer-offline", "--no-audit", `undici@${major}`], { cwd });
    const env = { UNDICI: join(cwd, "node_modules/undici/index.js") };
    for (const suite of suites) await passesOnNode24(suite, env);
  });
}
