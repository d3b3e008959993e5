// The crates as their users get them: from a git URL, and as packages. It tests the last commit.

import assert from "node:assert/strict";
import { copyFile, mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { emptyFolder, run } from "../runtimes/harness.mjs";

const url = pathToFileURL(".").href.replace(/\/$/, "");
const commit = (await run(["git", "rev-parse", "HEAD"], { cwd: "." })).stdout.trim();

// One folder for all of them, kept between runs, so that a dependency is compiled once.
const env = {
  CARGO_TARGET_DIR: resolve(process.env.CARGO_TARGET_DIR ?? "target", "crates"),
  CARGO_PROFILE_DEV_DEBUG: "false",
};
const cargo = (args, cwd) => run(["cargo", ...args], { cwd, env, timeout: 840_000 });

/** Runs this program as a new crate that depends on the git URL, and gives what it prints. */
async function runConsumer(program) {
  const crate = await emptyFolder();
  await mkdir(join(crate, "src"));
  await writeFile(join(crate, "src/main.rs"), program);
  await writeFile(
    join(crate, "Cargo.toml"),
    `[package]
name = "consumer"
edition = "2024"

[dependencies]
tokio = { version = "1", features = ["macros", "rt-multi-thread", "time"] }
tripline-native = { git = "${url}", rev = "${commit}" }
`,
  );
  return (await cargo(["run", "--quiet"], crate)).stdout;
}

test("a new crate that depends on the git URL runs the README's example", async () => {
  const example = (await readFile("README.md", "utf8")).match(/^```rust\r?\n(.*?)^```/ms);
  assert.ok(example, "the README has no Rust example");
  assert.match(await runConsumer(example[1]), /\S/);
});

test("time limits hold on the clock that a service's build uses", async () => {
  assert.match(await runConsumer(await readFile("tests/e2e/crates/real_time.rs", "utf8")), /all on time/);
});

test("cargo install from the git URL gives the command-line tool", async () => {
  const root = await emptyFolder();
  const source = ["--git", url, "--rev", commit, "--locked"];
  await cargo(["install", "--quiet", "--debug", "--root", root, ...source, "tripline-cli"], root);

  const config = resolve("bindings/native/examples/gateway.yaml");
  const { stdout } = await run([join(root, "bin/tripline"), "check", config, "--json"], { cwd: root });
  assert.equal(JSON.parse(stdout).policies.upstream.retry.maxAttempts, 5);
});

test("every published crate builds from its package, which holds the licences", async () => {
  const { packages } = JSON.parse((await cargo(["metadata", "--no-deps", "--format-version=1"], ".")).stdout);
  const published = packages.filter(({ publish }) => publish === null);
  const names = published.map(({ name }) => name);
  assert.deepEqual(names.toSorted(), ["tripline", "tripline-cli", "tripline-native"]);

  // Cargo's own check builds on the first package of the core that it ever unpacked with this version.
  const selection = names.flatMap((name) => ["--package", name]);
  await cargo(["package", "--quiet", "--allow-dirty", "--no-verify", ...selection], ".");

  const workspace = await emptyFolder();
  for (const { name, version } of published) {
    const cwd = join(workspace, name);
    const archive = join(env.CARGO_TARGET_DIR, "package", `${name}-${version}.crate`);
    await mkdir(cwd);
    // With the archive's fixed dates (-m drops them), the last run's build would pass as fresh.
    await run(["tar", "-xmf", archive, "--strip-components=1"], { cwd });
    const licences = (await readdir(cwd)).filter((file) => file.startsWith("LICENSE"));
    assert.deepEqual(licences.toSorted(), ["LICENSE-APACHE", "LICENSE-MIT"], `${name}'s licence files`);
  }
  await copyFile("Cargo.lock", join(workspace, "Cargo.lock"));
  await writeFile(
    join(workspace, "Cargo.toml"),
    `[workspace]
members = ${JSON.stringify(names)}
resolver = "3"

[patch.crates-io]
tripline = { path = "tripline" }
`,
  );
  // One at a time, so that none relies on a feature of the core that only another turns on.
  for (const name of names) await cargo(["build", "--quiet", "--package", name], workspace);
});
