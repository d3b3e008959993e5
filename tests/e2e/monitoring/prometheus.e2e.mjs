// A real Prometheus scrapes examples/streaming, the Rust gateway and examples/envoy, with the shipped
// rules and dashboard.

import assert from "node:assert/strict";
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { startExample } from "../../../examples/envoy/example.mjs";
import { startStreaming, until } from "../chaos/support.mjs";

const { PROMETHEUS = "prometheus", PROMTOOL = "promtool" } = process.env;
const TEMPLATES = resolve("pkg-templates/monitoring");
const RULE_FILES = ["alerts.yml", "envoy-rules.yml"].map((file) => join(TEMPLATES, file));
const { panels, templating } = JSON.parse(readFileSync(join(TEMPLATES, "dashboard.json"), "utf8"));

const text = async (url) => (await fetch(url)).text();

/** Runs a program until the test ends. Gives the match of the line that says it is ready. */
async function startServer(t, program, args, stream, pattern) {
  const child = spawn(program, args);
  await once(child, "spawn");
  const closed = once(child, "close");
  t.after(() => child.kill("SIGKILL") && closed);
  let output = "";
  for await (const line of createInterface(child[stream])) {
    output += `${line}\n`;
    const match = line.match(pattern);
    if (match) {
      child[stream].resume();
      return match;
    }
  }
  throw new Error(`${program} ended before it listened:\n${output}`);
}

/** Each host gives: its metrics' URL, a policy with a fallback, a URL under that policy, and a way to break it. */
const HOSTS = {
  async node(t) {
    const { gateway, upstreams } = await startStreaming(t);
    return {
      metrics: `${gateway.url}/metrics`,
      policy: "recommendations",
      url: `${gateway.url}/recommendations/7`,
      fail: () => upstreams.recommendations.kill(),
    };
  },

  async rust(t) {
    // The flags of `cargo xtask test`, whose build is then used again.
    const build = "build --workspace --exclude xtask --all-features --example gateway --message-format json";
    const messages = execFileSync("cargo", build.split(" "), { encoding: "utf8", maxBuffer: 1 << 26 });
    const built = messages.trim().split("\n").map(JSON.parse);
    const { executable } = built.find(({ target }) => target?.name === "gateway");

    let status = 200;
    const upstream = createServer((_, response) => response.writeHead(status).end());
    await once(upstream.listen(0, "127.0.0.1"), "listening");
    t.after(() => upstream.close().closeAllConnections());
    const args = ["127.0.0.1:0", `http://127.0.0.1:${upstream.address().port}`];
    const [, address] = await startServer(t, executable, args, "stdout", /listening on (\S+)/);
    const url = `http://${address}`;
    return {
      metrics: `${url}/metrics`,
      policy: "upstream",
      url: `${url}/flights`,
      fail: () => (status = 503),
    };
  },

  envoy: (t) => envoyHost(t),
  // As in Istio and Envoy Gateway.
  untagged: (t) => envoyHost(t, (bootstrap) => delete bootstrap.stats_config),
};

async function envoyHost(t, edit) {
  const { url, admin, fail, stop } = await startExample({ edit });
  t.after(stop);
  return {
    metrics: `${admin}/stats/prometheus`,
    policy: "recommendations",
    url: `${url}/recommendations`,
    fail: () => fail(Number.POSITIVE_INFINITY),
  };
}

/** Prometheus does not say which port 0 turned out to be. */
async function freeAddress() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

/** Gives a function that asks it for the finite values of an expression. */
async function startPrometheus(t, hosts) {
  const folder = mkdtempSync(join(tmpdir(), "tripline-prometheus-"));
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    rule_files: RULE_FILES,
    scrape_configs: Object.entries(hosts).map(([job, { metrics }]) => ({
      job_name: job,
      metrics_path: new URL(metrics).pathname,
      static_configs: [{ targets: [new URL(metrics).host] }],
    })),
  };
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  const address = await freeAddress();
  const args = [`--config.file=${folder}/config.json`, `--storage.tsdb.path=${folder}/data`];
  await startServer(t, PROMETHEUS, [...args, `--web.listen-address=${address}`], "stderr", /Server is ready/);
  t.after(() => rmSync(folder, { recursive: true }));

  return async (query) => {
    const answer = JSON.parse(await text(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`));
    assert.equal(answer.status, "success", `${query}: ${answer.error}`);
    const samples = answer.data.result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
    return samples.filter(({ value }) => Number.isFinite(value));
  };
}

/** Sends one request after another until the function that it gives is called. */
function keepCalling(hosts) {
  let isOver = false;
  const loops = Object.values(hosts).map(async ({ url }) => {
    while (!isOver) await Promise.all([text(url), sleep(50)]);
  });
  return () => {
    isOver = true;
    return Promise.all(loops);
  };
}

test("promtool passes the rules, and shows each alert firing and clearing", () => {
  execFileSync(PROMTOOL, ["check", "rules", ...RULE_FILES]);
  execFileSync(PROMTOOL, ["test", "rules", join(TEMPLATES, "rules.test.yml")]);
});

test("Prometheus scrapes all three hosts", async (t) => {
  const hosts = {};
  for (const [job, start] of Object.entries(HOSTS)) hosts[job] = await start(t);
  const query = await startPrometheus(t, hosts);
  const answers = (expression, isRight = () => true) =>
    until(`${expression} has data`, async () => (await query(expression)).some(isRight), 60_000);

  const stopCalling = keepCalling(hosts);
  try {
    for (const [job, { fail }] of Object.entries(hosts)) {
      await answers(
        `rate(resilience4j_circuitbreaker_calls_seconds_count{job="${job}", kind="successful"}[1m]) > 0`,
      );
      await fail();
    }

    for (const [job, { policy }] of Object.entries(hosts)) {
      const fillIn = (expression) =>
        expression.replaceAll("$job", job).replaceAll("$name", policy).replaceAll("$__rate_interval", "5m");

      await t.test(`every query of the dashboard has data from ${job}`, async () => {
        const expressions = panels.flatMap(({ targets }) => targets.map(({ expr }) => fillIn(expr)));
        assert.equal(expressions.length, 8);
        for (const expression of expressions) await answers(expression, ({ value }) => value > 0);
        for (const { query } of templating.list.filter(({ type }) => type === "query")) {
          const [, selector, label] = fillIn(query).match(/^label_values\((.*), (\w+)\)$/);
          await answers(selector, (sample) => [job, policy].includes(sample[label]));
        }
      });

      await t.test(
        `the open breaker of ${job} shows in the first panel, and sets off the alert`,
        async () => {
          const names = panels[0].fieldConfig.defaults.mappings[0].options;
          await answers(fillIn(panels[0].targets[0].expr), ({ value }) => names[value].text === "OPEN");
          await answers(`ALERTS{alertname="CircuitBreakerOpen", job="${job}", name="${policy}"}`);
        },
      );

      if (job === "untagged") continue;
      await t.test(`${job} has the series that are not whole numbers`, async () => {
        const of = `{job="${job}", name="${policy}"}`;
        await answers(`50 <= resilience4j_circuitbreaker_failure_rate${of} <= 100`);
        await answers(`0 < resilience4j_circuitbreaker_calls_seconds_sum${of} < 1000`);
        await answers(`0 < tripline_call_duration_seconds_sum${of} < 1000`);
      });
    }
  } finally {
    await stopCalling();
  }

  const lint = async (job) => {
    const input = await text(hosts[job].metrics);
    const { status, stderr } = spawnSync(PROMTOOL, ["check", "metrics"], { input, encoding: "utf8" });
    // 3 is for remarks on style, and 1 for text that cannot be read.
    assert.ok(status === 0 || status === 3, stderr);
    return stderr.split("\n").filter((line) => /^(resilience4j|tripline)_/.test(line));
  };
  await t.test("promtool has no remark on Node's exposition", async () => {
    assert.deepEqual(await lint("node"), []);
  });
  await t.test(
    "promtool reads Rust's and Envoy's, and remarks only on what their exporters lack",
    async () => {
      const untypedParts = /^\w+_seconds_(bucket|count|sum) /;
      const others = async (job, known) =>
        (await lint(job)).filter((line) => !known.some((it) => it.test(line)));
      assert.deepEqual(await others("rust", [untypedParts]), []);
      assert.deepEqual(await others("envoy", [untypedParts, /no help text/, /use base unit "seconds"/]), []);
    },
  );
});
