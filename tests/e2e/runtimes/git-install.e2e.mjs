// An install from git builds the package from the last commit, through its `prepare` script.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { copyOfConsumer, OFFLINE_RESULT, run } from "./harness.mjs";

test("npm installs from a local git URL", async () => {
  const cwd = await copyOfConsumer();
  await writeFile(join(cwd, "package.json"), "{}");
  const { stdout: commit } = await run(["git", "rev-parse", "HEAD"], { cwd: "." });
  const url = `git+${pathToFileURL(".").href.replace(/\/$/, "")}#${commit.trim()}`;

  // Kept between runs, so that only the first compiles the dependencies.
  const env = { CARGO_TARGET_DIR: resolve(process.env.CARGO_TARGET_DIR ?? "target", "git-install") };
  const install = ["npm", "install", "--no-package-lock", "--prefer-offline", "--allow-git=root", url];
  await run(install, { cwd, env, timeout: 840_000 });

  const { stdout } = await run(["node", "script/import.mjs"], { cwd, env: { UPSTREAM: "" } });
  assert.deepEqual(JSON.parse(stdout), OFFLINE_RESULT);
});
