// A file reads the same from Node and from the command line, however it was saved.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { loadRegistry } from "tripline/node";

const FIXTURES = "tests/data/configs";
const scratch = mkdtempSync(join(tmpdir(), "tripline-"));
after(() => rmSync(scratch, { recursive: true }));

function saved(name, content) {
  writeFileSync(join(scratch, name), content);
  return join(scratch, name);
}

function check(path, { env = {}, profiles = [] } = {}) {
  const flags = profiles.flatMap((name) => ["--profile", name]);
  return spawnSync(process.env.TRIPLINE_CLI, ["check", "--json", path, ...flags], { env, encoding: "utf8" });
}

/** What both hosts make of a file. */
async function read(path, options) {
  const { stdout, stderr, status } = check(path, options);
  assert.equal(status, 0, stderr);
  const printed = JSON.parse(stdout);
  const registry = await loadRegistry(path, { env: {}, ...options });
  const policies = Object.fromEntries(registry.names.map((name) => [name, registry.get(name).settings]));
  const undeclared = Object.keys(printed.undeclared).length > 0 ? registry.get("any other").settings : {};
  assert.deepEqual({ policies, undeclared, notices: registry.notices }, printed);
  return printed;
}

async function refused(path, message) {
  const { stderr, status } = check(path);
  assert.equal(status, 1);
  assert.match(stderr, message);
  await assert.rejects(loadRegistry(path, { env: {} }), { name: "SettingsError", message });
}

test("a Spring file, as YAML and as properties", async () => {
  const [yaml, properties] = [await read(`${FIXTURES}/shop.yml`), await read(`${FIXTURES}/shop.properties`)];
  assert.deepEqual(properties.policies, yaml.policies);
  assert.deepEqual(properties.undeclared, yaml.undeclared);
  const { stock, "tax.example.com": tax } = yaml.policies;
  assert.deepEqual(
    [stock.circuitBreaker.slidingWindowSize, stock.circuitBreaker.waitDurationInOpenState],
    [8, 15_000],
  );
  assert.deepEqual(
    [stock.retry.maxAttempts, stock.retry.waitDuration, stock.retry.retryStatuses],
    [4, 250, [503, 504]],
  );
  assert.deepEqual(stock.bulkhead, { maxConcurrentCalls: 6, queueCapacity: 12 });
  assert.deepEqual(
    [tax.circuitBreaker.failureRateThreshold, tax.circuitBreaker.minimumNumberOfCalls],
    [25, 4],
  );
  assert.match(properties.notices[0].message, /more than once/);
});

test("profiles and the environment", async () => {
  for (const name of ["shop.yml", "shop.properties"]) {
    const { policies } = await read(`${FIXTURES}/${name}`, {
      profiles: ["sale"],
      env: { SHOP_OPEN_SECONDS: "2" },
    });
    assert.equal(policies.stock.retry.maxAttempts, 2);
    assert.equal(policies.stock.circuitBreaker.waitDurationInOpenState, 2_000);
  }
});

test("a profile's file, an import, a variable and a Maven token", async () => {
  const key = "resilience4j.retry.instances.a";
  saved("waits.yml", `${key}.waitDuration: 2s`);
  saved("service-prod.properties", `${key}.maxAttempts=5`);
  const path = saved("service.yml", `v: @project.version@\nspring.config.import: waits.yml\n${key}: {}\n`);
  const env = { SPRING_PROFILES_INCLUDE: "prod", RESILIENCE4J_RETRY_INSTANCES_A_JITTER: "full" };
  const { retry } = (await read(path, { env })).policies.a;
  assert.deepEqual([retry.maxAttempts, retry.waitDuration, retry.jitter], [5, 2_000, "full"]);
  saved("service-default.yml", "a: [");
  await refused(path, /service\.yml: .*line \d.*\(in service-default\.yml\)/);
});

test("Hystrix properties", async () => {
  const { policies, undeclared, notices } = await read(`${FIXTURES}/streaming.properties`);
  assert.deepEqual(policies.payments.circuitBreaker, undeclared.circuitBreaker);
  assert.equal(policies.payments.timeLimiter.timeoutDuration, 3_000);
  assert.equal(policies.payments.bulkhead.maxConcurrentCalls, 4);
  assert.equal(policies["Users#get(String)"].bulkhead.maxConcurrentCalls, 40);
  assert.deepEqual(
    notices.map(({ path }) => path),
    ["hystrix.command.default.metrics.rollingStats.numBuckets"],
  );
});

test("JSON with tabs and escapes", async () => {
  const { policies } = await read(`${FIXTURES}/gateway.json`);
  assert.equal(policies["reports.example.com"].fallback.body, '{"rows":[],"note":"é 😀"}');
});

test("every fixture reads the same however it is saved", async () => {
  const ways = {
    "Windows line ends": (text) => text.replaceAll("\n", "\r\n"),
    "old Mac line ends": (text) => text.replaceAll("\n", "\r"),
    "a byte-order mark": (text) => `\uFEFF${text}`,
    "trailing spaces": (text) => text.replaceAll(/(?<!\\)\n/g, "  \n"),
    "no last line break": (text) => text.trimEnd(),
    "upper-case keys": (text) =>
      text.replaceAll(/resilience4j|hystrix|policies|circuitbreaker|instances/gi, (key) => key.toUpperCase()),
    "a Latin-1 comment": (text) => Buffer.from(`# Größe\n${text}`, "latin1"),
  };
  for (const name of readdirSync(FIXTURES)) {
    const { policies } = await read(`${FIXTURES}/${name}`);
    for (const [way, change] of Object.entries(ways)) {
      const path = saved(name.toUpperCase(), change(readFileSync(`${FIXTURES}/${name}`, "utf8")));
      assert.deepEqual((await read(path)).policies, policies, `${name} with ${way}`);
    }
  }
});

test("a closing bracket in line with its key", async () => {
  const { policies } = await read(
    saved("brackets.yml", "policies:\n  a:\n    retry: {\n      maxAttempts: 2\n    }\n"),
  );
  assert.equal(policies.a.retry.maxAttempts, 2);
});

test("scalars that YAML versions disagree on", async () => {
  const text =
    "policies:\n  no: { retry: off }\n  404: { retry: { maxAttempts: 010, waitDuration: 1e3 } }\n  __proto__: {}\n";
  const { policies } = await read(saved("scalars.yml", `${text}account: ${"9".repeat(30)}\n`));
  assert.deepEqual(Object.keys(policies).sort(), ["404", "__proto__", "no"]);
  assert.deepEqual([policies[404].retry.maxAttempts, policies[404].retry.waitDuration], [10, 1_000]);
});

test("a name keeps its spelling, though YAML would take it for a number", async () => {
  const names = ["007", "0x1F", "1.1", "1.10", "12345678901234567890123", "1e3", "True", "null"];
  const text = `policies:\n${names.map((name) => `  ${name}: {}\n`).join("")}  heir: { extends: 007 }\n`;
  assert.deepEqual(Object.keys((await read(saved("names.yml", text))).policies), [...names, "heir"]);
});

test("a number reads the same in every spelling and format", async () => {
  for (const number of ["1_000", "0x3E8", "1e3", "+1000", "01000", "1000.0"]) {
    for (const path of [
      saved("number.yml", `policies.a.retry: { maxAttempts: ${number}, waitDuration: ${number} }`),
      saved(
        "number.properties",
        `policies.a.retry.maxAttempts=${number}\npolicies.a.retry.waitDuration=${number}`,
      ),
    ]) {
      const { retry } = (await read(path)).policies.a;
      assert.deepEqual([retry.maxAttempts, retry.waitDuration], [1_000, 1_000], number);
    }
  }
});

test("no key is lost where files were joined, or at a last backslash", async () => {
  for (const path of [
    saved("joined.yml", "policies.a: {}\n---\n\uFEFFpolicies.a.retry.maxAttempts: 7\n"),
    saved("joined.properties", "policies.a.hedge=true\n\uFEFFpolicies.a.retry.maxAttempts=7\n"),
    saved("backslash.properties", "policies.a.hedge=true\npolicies.a.retry.maxAttempts=7\\"),
  ]) {
    assert.equal((await read(path)).policies.a.retry.maxAttempts, 7);
  }
});

test("a merged key that is overridden in another spelling is refused, wherever the merge stands", async () => {
  const file = (keys) =>
    saved("merge.yml", `a: &base { max-attempts: 2 }\nresilience4j.retry.instances.a: { ${keys} }\n`);
  for (const keys of ["<<: *base, maxAttempts: 5", "maxAttempts: 5, <<: *base"]) {
    await refused(file(keys), /instances\.a\.max-?attempts: this is also written as .*use one spelling/i);
    const { policies } = await read(file(keys.replace("maxAttempts", "max-attempts")));
    assert.equal(policies.a.retry.maxAttempts, 5);
  }
});

test("what would be misread is refused", async () => {
  await refused(
    saved("tag.yml", "spring.config.activate.on-profile: !prod\npolicies.a: {}\n"),
    /needs quotes/,
  );
  await refused(saved("comment.json", '{ "policies": { /* old */ "a": {} } }'), /JSON has no comments/);
  await refused(saved("line.json", '// old\n{\n  "policies": {}\n}'), /JSON has no comments/);
  await refused(saved("version.yml", "policies.a.fallback.headers.version: 1.5"), /number in quotes/);
  await refused(saved("escape.properties", "home=C:\\users\\me"), /escape\.properties: malformed/i);
  for (const name of ["shop.yml", "shop.properties", "gateway.json"]) {
    const text = `\uFEFF${readFileSync(`${FIXTURES}/${name}`, "utf8")}`;
    await refused(saved(name, Buffer.from(text, "utf16le")), /save it as UTF-8/);
  }
});

test("a file's control characters stay out of the message", async () => {
  await refused(saved("colour.yml", "a: *\u001b[31m"), /^\P{Cc}+\n?$/u);
});

test("a broken file gets a message that names the cause", async () => {
  await refused(saved("empty.yml", ""), /empty\.yml: found no policy/);
  await refused(saved("tabs.yml", "policies:\n\ta: {}\n"), /tab.*line 2/);
  await refused(saved("twice.yml", "policies:\n  a: {}\n  a: {}\n"), /duplicate.*line 3/);
  await refused(saved("maven.yml", "tags: [@a@]"), /Maven/);
  await refused(saved("map.yml", "kind: ConfigMap\ndata: { app.yml: 'policies.a: {}' }"), /ConfigMap/);
  await refused(saved("cut.json", '{ "policies": { "a": {'), /line \d/);
  await refused(saved("quoted.properties", 'policies.a.retry.maxAttempts="3"'), /remove the quotes/);
  for (const text of [
    "policies:\n  a: {}\n\u00a0 b: {}\n",
    "resilience4j.retry.instances.a: { maxAttempts:\u00a02 }\n",
    "name:\u00a0shop\npolicies:\n  a: {}\n",
  ]) {
    await refused(saved("pasted.yml", text), /no-break space/);
  }
  await refused(saved("latin.yml", Buffer.from("policies:\n  größe: {}\n", "latin1")), /not UTF-8/);
});

test("a file past a limit is refused", async () => {
  const levels = Array.from({ length: 12 }, (_, n) => `l${n + 1}: &l${n + 1} [${Array(9).fill(`*l${n}`)}]`);
  await refused(saved("aliases.yml", ["l0: &l0 [x]", ...levels].join("\n")), /limit of 4 MiB/);
  await refused(saved("large.yml", `#${"x".repeat(4 << 20)}`), /limit of 4 MiB/);
  await refused(saved("list.json", "[".repeat(100_000)), /limit of 64/);
  for (const depth of [65, 100_000]) {
    await refused(saved("deep.json", `${'{"a":'.repeat(depth)}1${"}".repeat(depth)}`), /limit of 64/);
  }
});

test("the configs in the manual load", async () => {
  for (const page of ["overview", "config", "tuning", "resilience4j"]) {
    const samples = [...readFileSync(`docs/${page}.md`, "utf8").matchAll(/```(yaml|properties)\n(.*?)```/gs)];
    assert.ok(samples.length > 0);
    for (const [, format, text] of samples) await read(saved(`sample.${format}`, text));
  }
});
