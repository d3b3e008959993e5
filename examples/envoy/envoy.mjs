// Starts Envoy on a bootstrap that `tripline envoy` writes.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const BUILDS = {
  ENVOY: ["tool", "envoy"],
  TRIPLINE_FILTER: ["build", "filter"],
  TRIPLINE_CLI: ["build", "cli"],
};

/**
 * The path in this environment variable. If there is none, xtask builds or fetches the file.
 * @param {keyof typeof BUILDS} variable
 */
export function locate(variable) {
  process.env[variable] ??= execFileSync("cargo", ["xtask", ...BUILDS[variable]], {
    cwd: new URL("../..", import.meta.url),
    encoding: "utf8",
    stdio: ["ignore", "pipe", "inherit"],
  }).trim();
  return process.env[variable];
}

/**
 * The bootstrap for a config file and its `--route` arguments. A port of 0 stands for a free one.
 * @param {string} file
 * @param {string[]} routes
 */
export function generate(file, routes, { port = 0, adminPort = 0 } = {}) {
  const addresses = ["--listen", `127.0.0.1:${port}`, "--admin", `127.0.0.1:${adminPort}`];
  const args = ["envoy", file, ...addresses, "--wasm", locate("TRIPLINE_FILTER")];
  args.push(...routes.flatMap((route) => ["--route", route]));
  const maxBuffer = Number.POSITIVE_INFINITY;
  return JSON.parse(
    execFileSync(locate("TRIPLINE_CLI"), args, { encoding: "utf8", stdio: "pipe", maxBuffer }),
  );
}

/**
 * Runs Envoy until `stop` is called. It rejects with Envoy's log if Envoy does not start.
 * @param {object} bootstrap
 * @param {{ workers?: number, flags?: string[], onLog?: (text: string) => void }} options
 */
export async function launch(bootstrap, { workers = 2, flags = [], onLog } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "tripline-envoy-"));
  const [config, adminFile] = [join(folder, "envoy.json"), join(folder, "admin")];
  writeFileSync(config, JSON.stringify(bootstrap));
  writeFileSync(adminFile, "");
  const args = ["-c", config, "--concurrency", String(workers), "--disable-hot-restart", ...flags];
  args.push("--admin-address-path", adminFile, "--log-level", "warn", "--component-log-level", "wasm:info");
  const child = spawn(locate("ENVOY"), args, { stdio: ["ignore", "ignore", "pipe"] });

  let log = "";
  child.stderr.setEncoding("utf8").on("data", (text) => {
    log += text;
    onLog?.(text);
  });
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  let isRunning = true;
  const closed = once(child, "close").finally(() => {
    isRunning = false;
    process.off("exit", kill);
    rmSync(folder, { recursive: true });
  });
  const stop = async () => {
    kill();
    await closed;
  };

  while (isRunning) {
    const address = readFileSync(adminFile, "utf8");
    const admin = `http://${address}`;
    if (address && (await fetch(`${admin}/ready`).then((reply) => reply.text(), String)).startsWith("LIVE")) {
      const listeners = await (await fetch(`${admin}/listeners`)).text();
      const url = `http://${listeners.match(/^ingress::(.+)$/m)[1]}`;
      return { url, admin, pid: child.pid, log: () => log, stop };
    }
    await Promise.race([sleep(50), closed]);
  }
  throw new Error(`Envoy did not start:\n${log}`);
}
