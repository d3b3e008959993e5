// The pg recipe of the docs, against a real PostgreSQL.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { refusedUrl, sample, until, windowOf } from "../../../bindings/js/test/support.mjs";
import { provided } from "../runtimes/harness.mjs";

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
let log = "";
server.stderr.on("data", (text) => {
  log += text;
});
after(async () => {
  server.kill("SIGQUIT");
  await exited;
  rmSync(folder, { recursive: true });
});
await until(() => log.includes("ready to accept connections") || server.exitCode !== null);
assert.equal(server.exitCode, null, log);

const { database } = await sample("pg");

function connect(t, config) {
  const db = database({
    host: folder,
    port: 5432,
    user: "test",
    database: "postgres",
    connectionTimeoutMillis: 60_000,
    statement_timeout: 60_000,
    ...config,
  });
  t.after(() => db.pool.end());
  return db;
}

test("a constraint or a syntax error is the caller's, from a healthy database", async (t) => {
  const { write, read, policy } = connect(t);
  await write("create table users (id int primary key); insert into users values (1)");
  await assert.rejects(write("insert into users values ($1)", [1]), { code: "23505" });
  await assert.rejects(read("selec 1"), { code: "42601" });
  assert.deepEqual(windowOf(policy), [3, 0]);
});

test("a write that loses a serialization conflict is repeated, and is no failure", async (t) => {
  const { write, read, pool, policy } = connect(t, {
    options: "-c default_transaction_isolation=serializable",
  });
  await pool.query("create table stock as select 0 as count");
  const rival = await pool.connect();
  await rival.query("begin; update stock set count = count + 1");
  const retried = [];
  policy.on("retry", ({ error }) => retried.push(error.code));
  const call = write("update stock set count = count + 10");
  while ((await pool.query("select from pg_locks where not granted")).rowCount === 0);
  await rival.query("commit");
  rival.release();
  await call;
  assert.deepEqual([retried, windowOf(policy)], [["40001"], [1, 0]]);
  assert.deepEqual((await read("select count from stock")).rows, [{ count: 11 }]);
});

test("a lost connection or a timeout is a failure, after which only a read is repeated", async (t) => {
  for (const text of [
    "select pg_terminate_backend(pg_backend_pid())",
    "set statement_timeout = 20; select pg_sleep(60)",
  ]) {
    const { read, write, policy } = connect(t);
    await assert.rejects(write(text), ({ code }) => code.startsWith("57"));
    assert.deepEqual(windowOf(policy), [1, 1]);
    await assert.rejects(read(text), { code: "SERVICE_UNAVAILABLE", attempts: 3 });
  }
});

test("a database that is down gets even writes again, until the breaker opens", async (t) => {
  const { write } = connect(t, { host: "127.0.0.1", port: new URL(await refusedUrl()).port });
  for (let call = 0; call < 3; call++)
    await assert.rejects(write("select"), { attempts: 3, mayHaveExecuted: false });
  await assert.rejects(write("select"), { attempts: 1 });
  await assert.rejects(write("select"), { code: "CIRCUIT_BREAKER_OPEN" });
});
