// Real database servers, on loopback.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after } from "node:test";
import { provided } from "../runtimes/harness.mjs";
import { until } from "./support.mjs";

async function untilReady(server, output) {
  let log = "";
  output.on("data", (text) => {
    log += text;
  });
  await until(() => /ready to accept connections/i.test(log) || server.exitCode !== null);
  assert.equal(server.exitCode, null, log);
}

/** Runs for the length of a test, and gives its port. */
export async function startValkey(t) {
  const placeholder = createServer().listen(0, "127.0.0.1");
  await once(placeholder, "listening");
  const { port } = placeholder.address();
  await once(placeholder.close(), "close");
  const server = spawn(provided("VALKEY_SERVER"), ["--port", port, "--bind", "127.0.0.1", "--save", ""], {
    cwd: tmpdir(),
  });
  t.after(() => server.kill("SIGKILL"));
  await untilReady(server, server.stdout);
  return port;
}

/** Runs until the file's tests end, and gives the options to connect with. */
export async function startPostgres() {
  const postgres = realpathSync(provided("POSTGRES"));
  const folder = mkdtempSync(join(tmpdir(), "tripline-pg-"));
  // PostgreSQL refuses to run as root.
  const idOfNobody = (flag) => Number(execFileSync("id", [flag, "nobody"]));
  const user = process.getuid() === 0 ? { uid: idOfNobody("-u"), gid: idOfNobody("-g") } : {};
  if (user.uid) chownSync(folder, user.uid, user.gid);
  const options = { ...user, cwd: folder, env: { ...process.env, LC_ALL: "C" } };
  execFileSync(
    join(dirname(postgres), "initdb"),
    ["-D", "data", "-U", "test", "-A", "trust", "--no-sync"],
    options,
  );

  const server = spawn(postgres, ["-D", "data", "-k", folder, "-p", "5432", "-h", "", "-F"], options);
  const exited = once(server, "exit");
  after(async () => {
    server.kill("SIGQUIT");
    await exited;
    rmSync(folder, { recursive: true });
  });
  await untilReady(server, server.stderr);
  return { host: folder, port: 5432, user: "test", database: "postgres" };
}
