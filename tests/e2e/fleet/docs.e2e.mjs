// The JavaScript sample of docs/fleet.md, and the simulation behind its figures.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { promisify } from "node:util";
import { startServer } from "./support.mjs";

const run = promisify(execFile);

test("the sample forces a breaker open and ends by itself", async (t) => {
  const server = await startServer(t);
  const [, code] = (await readFile("docs/fleet.md", "utf8")).match(/^```js\n(.*?)^```/ms);
  const env = { ...process.env, REDIS_URL: server.url };
  const { stdout } = await run(process.execPath, ["--input-type=module", "--eval", code], { env });
  assert.match(stdout, /^FORCED_OPEN /m);
  assert.match(await server.command("GET", "tripline:{flight-search}:override:amadeus"), / o2\n$/);
});

test("the simulation runs, and its fleet agrees within a second", async () => {
  const { stdout } = await run(
    "cargo",
    "run --package tripline --all-features --example fleet 20".split(" "),
  );
  const times = [...stdout.matchAll(/\| (\d+) ms \|/g)].map(([, millis]) => Number(millis));
  assert.equal(times.length, 4);
  assert.ok(Math.max(...times) < 1_000, stdout);
});
