// The `tripline` command of the packed tarball, with no Rust on the PATH, beside the native one.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import {
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { emptyFolder, provided, run } from "../../e2e/runtimes/harness.mjs";

const cwd = await emptyFolder();
const installed = join(cwd, "node_modules/tripline");
writeFileSync(join(cwd, "package.json"), "{}");
await run(["npm", "install", "--prefer-offline", provided("TRIPLINE_TARBALL")], { cwd });
cpSync("tests/data/configs", cwd, { recursive: true });
cpSync("examples/tuning/policies.yaml", join(cwd, "policies.yaml"));

// The PATH holds these programs and no other.
const PATH = join(cwd, "bin");
mkdirSync(PATH);
symlinkSync(process.execPath, join(PATH, "node"));
for (const program of ["npx", "sh"]) {
  const { stdout } = await run(["sh", "-c", `command -v ${program}`], { cwd });
  symlinkSync(stdout.trim(), join(PATH, program));
}

function outcome([program, ...args], variables) {
  const env = { PATH, HOME: cwd, npm_config_update_notifier: "false", ...variables };
  const { status, stdout, stderr } = spawnSync(program, args, { cwd, env, encoding: "utf8", maxBuffer: 1e8 });
  // A slow machine shows progress.
  return { status, stdout, stderr: stderr.replaceAll(/^(reading|simulating): .*\n/gm, "") };
}
const packaged = (args, variables) => outcome(["npx", "--no-install", "tripline", ...args], variables);
const native = (args, variables) => outcome([provided("TRIPLINE_CLI"), ...args], variables);

test("it prints what the native command prints", () => {
  writeFileSync(join(cwd, "shop-eu.yml"), "resilience4j.retry.instances.stock.waitDuration: 7s\n");
  const calls = Array.from(
    { length: 5_000 },
    (_, n) => `${n * 10},${n % 90},${n % 1_000 < 200 ? 503 : 200}\n`,
  );
  writeFileSync(join(cwd, "calls.csv.gz"), gzipSync(`time_ms,latency,status\n${calls.join("")}cut`));
  const variables = { SPRING_PROFILES_ACTIVE: "eu", RESILIENCE4J_RETRY_INSTANCES_STOCK_MAXATTEMPTS: "9" };
  for (const [command, status, shown] of [
    ["check shop.yml", 0, /Up to 9 attempts, waiting 7s/],
    ["check streaming.properties --json --strict", 1, /"payments"/],
    ["schema", 0, /slidingWindowSize/],
    ["envoy policies.yaml --route /=retries@127.0.0.1:9000", 0, /static_resources/],
    ["simulate policies.yaml --replay calls.csv.gz --json", 0, /line 5002/],
    ["simulate --help", 0, /Usage: tripline simulate/],
    ["simulate --no-such-option", 2, /^$/],
  ]) {
    const printed = packaged(command.split(" "), variables);
    assert.deepEqual(printed, native(command.split(" "), variables), command);
    assert.equal(printed.status, status, printed.stderr);
    assert.match(printed.stdout, shown);
  }
  assert.match(packaged(["check", "missing.yml"]).stderr, /^error: cannot read missing\.yml: ENOENT/);
});

test("a simulation and its page are the same to the last digit", () => {
  for (const scenario of ["overload", "hung-attempts"]) {
    const args = (page) => [
      "simulate",
      "policies.yaml",
      "--scenario",
      scenario,
      "--duration",
      "40s",
      "--html",
      page,
    ];
    const printed = packaged(args("packaged.html"));
    assert.deepEqual(printed, native(args("native.html")));
    assert.match(printed.stdout, /no protection/);
    assert.ok(readFileSync(join(cwd, "packaged.html")).equals(readFileSync(join(cwd, "native.html"))));
  }
});

test("the package's README runs, and every link in it and in the docs leads to a file of the package", async () => {
  const readme = readFileSync(join(installed, "README.md"), "utf8");
  const sample = (language) => readme.match(new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "s"))[1];
  writeFileSync(join(cwd, "sample.mjs"), sample("js"));
  assert.match((await run([process.execPath, "sample.mjs"], { cwd })).stdout, /'BA 117' \] CLOSED/);
  writeFileSync(join(cwd, "tripline.yml"), sample("yaml"));
  for (const line of sample("sh").trim().split("\n"))
    assert.equal(packaged(line.split(" ").slice(2)).status, 0);

  const pages = readdirSync(join(installed, "docs")).filter((name) => name.endsWith(".md"));
  for (const page of ["README.md", ...pages.map((name) => `docs/${name}`)]) {
    const prose = readFileSync(join(installed, page), "utf8").replaceAll(/```.*?```|`[^`]*`/gs, "");
    for (const [, link] of prose.matchAll(/\]\((?!https?:)([^)#]+)/g)) {
      assert.ok(existsSync(join(installed, dirname(page), link)), `${page} links to ${link}`);
    }
  }
});
