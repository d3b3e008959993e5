// pg and Prisma inside `execute`, against a real PostgreSQL.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import pg from "pg";
import { prismaAt } from "./prisma.mjs";
import { startPostgres } from "./servers.mjs";
import { judge, MISTAKE, ONE_FAILURE, RETRIED, recipe, refusedUrl, SUCCESS, windowOf } from "./support.mjs";

const connection = await startPostgres();
const down = { ...connection, host: "127.0.0.1", port: Number(new URL(await refusedUrl()).port) };
const raising = (sqlState) => `do $$ begin raise sqlstate '${sqlState}'; end $$`;

function pool(t, options) {
  const opened = new pg.Pool(options).on("error", () => {});
  t.after(() => opened.end());
  return opened;
}

function prisma(t, options) {
  const client = prismaAt(options);
  t.after(() => client.$disconnect());
  return client;
}

const CLIENTS = {
  pg: (t, options) => (text) => pool(t, options).query(text),
  Prisma: (t, options) => (text) => prisma(t, options).$executeRawUnsafe(text),
};

for (const [name, connect] of Object.entries(CLIENTS)) {
  describe(name, () => {
    test("an error about the statement is as a 404", async (t) => {
      const query = connect(t, connection);
      for (const text of [
        "selec 1",
        "select 1/0",
        "select from nowhere",
        raising("23505"),
        raising("P0001"),
      ]) {
        assert.deepEqual(await judge(() => query(text)), SUCCESS, text);
      }
    });

    test("a deadlock or a serialization failure is retried, and is no failure", async (t) => {
      const query = connect(t, connection);
      for (const sqlState of ["40001", "40P01"]) {
        assert.deepEqual(await judge(() => query(raising(sqlState))), {
          runs: 3,
          successes: 3,
          failures: 0,
          gives: "fallback",
        });
      }
    });

    test("a lost connection, a timeout and a full disk are failures, after which a write is not repeated", async (t) => {
      const query = connect(t, connection);
      const texts = [
        "select pg_terminate_backend(pg_backend_pid())",
        "set statement_timeout = 20; select pg_sleep(60)",
        raising("53100"),
      ];
      for (const text of texts) {
        assert.deepEqual(await judge(() => query(text)), RETRIED, text);
        assert.deepEqual(await judge(() => query(text), { idempotent: false }), ONE_FAILURE, text);
      }
    });

    test("a database that is down gets even writes again", async (t) => {
      assert.deepEqual(await judge(() => connect(t, down)("select"), { idempotent: false }), RETRIED);
    });
  });
}

test("Prisma's own errors for a model are as a 404, and a query that it refuses is a mistake", async (t) => {
  await pool(t, connection).query(
    "create table account (id int primary key); insert into account values (1)",
  );
  const { account } = prisma(t, connection);
  await assert.rejects(account.create({ data: { id: 1 } }), { code: "P2002" });
  assert.deepEqual(await judge(() => account.create({ data: { id: 1 } })), SUCCESS);
  assert.deepEqual(await judge(() => account.findUniqueOrThrow({ where: { id: 2 } })), SUCCESS);
  assert.deepEqual(await judge(() => account.create({ data: { id: "one" } })), MISTAKE);
  assert.deepEqual(await judge(() => prisma(t, down).account.count(), { idempotent: false }), RETRIED);
});

test("the recipe repeats a read after a lost connection, but not a write", async (t) => {
  const db = (await recipe("PostgreSQL")).database({ ...connection, connectionTimeoutMillis: 60_000 });
  t.after(() => db.pool.end());
  const text = "select pg_terminate_backend(pg_backend_pid())";
  await assert.rejects(db.write(text), { attempts: 1 });
  await assert.rejects(db.read(text), { attempts: 3 });
  assert.deepEqual(windowOf(db.policy), [4, 4]);
});
