// The simulator's speed, and its memory in a short and a long run. TRIPLINE_RELEASE_CLI skips the build.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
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

async function measure(cli, scenario, policy, duration) {
  const args = ["--scenario", scenario, "--policy", policy, "--duration", duration, "--json"];
  const began = performance.now();
  const child = spawn(cli, ["simulate", "examples/tuning/policies.yaml", ...args], {
    stdio: ["ignore", "pipe", "ignore"],
  });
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

const cli = process.env.TRIPLINE_RELEASE_CLI ?? build();
console.log(
  "| Scenario | Policy | Simulated time | Million calls | Million calls a second | Peak memory, MB |",
);
console.log("|---|---|---|--:|--:|--:|");
for (const row of [
  ["outage", "standard", "1h"],
  ["outage", "standard", "20h"],
  ["overload", "retries", "2h"],
  ["half-capacity", "adaptive", "2h"],
  ["slow-tail", "hedged", "2h"],
]) {
  console.log(`| ${[...row, ...(await measure(cli, ...row))].join(" | ")} |`);
}
