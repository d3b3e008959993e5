// The simulator's speed and memory, on scenarios and on logs, and the time to load a config.
// TRIPLINE_RELEASE_CLI skips the build, or names the npm package's dist/command/main.cjs. `--small` makes a short run.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";

function build() {
  const args = [
    "build",
    "--release",
    "--package",
    "tripline-cli",
    "--message-format=json-render-diagnostics",
  ];
  const messages = execFileSync("cargo", args, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });
  return messages
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line).executable)
    .findLast(Boolean);
}

/** In megabytes. Only Linux tells, and only while the process lives. */
function peakMemory(pid) {
  try {
    return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
  } catch {
    return undefined;
  }
}

async function measure(cli, args) {
  const began = performance.now();
  const child = spawn(
    cli[0],
    [...cli.slice(1), "simulate", "examples/tuning/policies.yaml", "--json", ...args],
    {
      stdio: ["ignore", "pipe", "ignore"],
    },
  );
  let memory;
  const watch = setInterval(() => {
    memory = peakMemory(child.pid) ?? memory;
  }, 10);
  const [output, [code]] = await Promise.all([text(child.stdout), once(child, "close")]);
  const seconds = (performance.now() - began) / 1000;
  clearInterval(watch);
  if (code !== 0) throw new Error(`tripline simulate ${args.join(" ")} failed`);
  // Each call is played twice: with no protection, and through the policy.
  const millions = JSON.parse(output).runs.reduce((sum, run) => sum + run.overall.calls, 0) / 1e6;
  return [millions.toFixed(1), (millions / seconds).toFixed(1), memory?.toFixed(0) ?? "-"];
}

const program = process.env.TRIPLINE_RELEASE_CLI ?? build();
const cli = program.endsWith(".cjs") ? [process.execPath, program] : [program];
const isSmall = process.argv.includes("--small");
console.log(
  "| Scenario | Policy | Simulated time | Million calls | Million calls a second | Peak memory, MB |",
);
console.log("|---|---|---|--:|--:|--:|");
for (const [scenario, policy, length] of [
  ["outage", "standard", "1h"],
  ["outage", "standard", "20h"],
  ["overload", "retries", "2h"],
  ["half-capacity", "adaptive", "2h"],
  ["slow-tail", "hedged", "2h"],
  ["target-hung", "standard", "2h"],
]) {
  const duration = isSmall ? "30s" : length;
  const figures = await measure(cli, ["--scenario", scenario, "--policy", policy, "--duration", duration]);
  console.log(`| ${[scenario, policy, duration, ...figures].join(" | ")} |`);
}

const folder = mkdtempSync(join(tmpdir(), "tripline-"));
const time = (index) => new Date(1_740_000_000_000 + index * 5).toISOString();
const status = (index) => (index % 50 === 0 ? 503 : 200);
const formats = {
  CSV: (n) => (n === 0 ? "time,latency,status" : `${time(n)},${n % 90},${status(n)}`),
  "JSON lines": (n) =>
    JSON.stringify({ start_time: time(n), duration: n % 90, response_code: status(n), method: "GET" }),
  Envoy: (n) =>
    `[${time(n)}] "GET /a HTTP/1.1" ${status(n)} - 0 9 ${n % 90} 3 "-" "curl" "id" "shop" "10.0.0.1:80"`,
};
for (const [format, line] of Object.entries(formats)) {
  const log = join(folder, "calls.log");
  writeFileSync(log, Array.from({ length: isSmall ? 5_000 : 1_000_000 }, (_, n) => line(n)).join("\n"));
  const figures = await measure(cli, ["--replay", log, "--policy", "standard"]);
  console.log(`| ${[`replay of ${format}`, "standard", "-", ...figures].join(" | ")} |`);
}

console.log("\n| Policies in the config | `tripline check`, ms |\n|--:|--:|");
for (const count of [10, isSmall ? 100 : 10_000]) {
  const policy = (n) =>
    `  p${n}:\n    preset: standard\n    retry: { maxAttempts: ${(n % 5) + 1} }\n    rateLimiter: { limitForPeriod: ${n + 1} }\n`;
  const config = join(folder, "policies.yml");
  writeFileSync(config, `policies:\n${Array.from({ length: count }, (_, n) => policy(n)).join("")}`);
  const times = Array.from({ length: 5 }, () => {
    const began = performance.now();
    execFileSync(cli[0], [...cli.slice(1), "check", config], { stdio: "ignore" });
    return performance.now() - began;
  });
  console.log(`| ${count} | ${times.sort((a, b) => a - b)[2].toFixed(0)} |`);
}
rmSync(folder, { recursive: true });
