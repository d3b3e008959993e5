// Callers who want the same value at the same time share one call.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { coalesce, lastGood } from "tripline/cache";
import { fail, manualPolicy, manualWork, rejectionOf } from "./manual.mjs";
import { RETRY, upstream, windowOf } from "./support.mjs";

const shared = (settings = {}) => coalesce(manualPolicy(settings).policy);

test("callers of one key share a call, each with a copy of its value, until it ends", async () => {
  const [users, work] = [shared(), manualWork()];
  const calls = ["ann", "ann", "bob"].map((key) => users.execute(key, work));
  assert.equal(work.runs.length, 2);
  for (const [index, run] of work.runs.entries()) run.resolve({ index });
  const [first, second, other] = await Promise.all(calls);
  assert.deepEqual([first, second, other], [{ index: 0 }, { index: 0 }, { index: 1 }]);
  assert.notEqual(first, second);
  assert.equal(await users.execute("ann", () => "fresh"), "fresh");
});

test("a hundred fetches are one call, with its retries", async (t) => {
  const { url, requests } = await upstream(t, 503, [200, {}, "[1]"]);
  const { policy } = manualPolicy(RETRY);
  const lists = coalesce(policy);
  const read = (response) => response.text();
  const bodies = await Promise.all(Array.from({ length: 100 }, () => lists.fetch("all", url, { read })));
  assert.deepEqual([new Set(bodies), requests.length, windowOf(policy)], [new Set(["[1]"]), 2, [2, 1]]);
});

test("each caller gets the error, or its own fallback", async () => {
  const users = shared();
  const calls = [
    users.execute("ann", fail, { fallback: () => 1 }),
    users.execute("ann", fail, { fallback: () => 2 }),
  ];
  await assert.rejects(users.execute("ann", fail), { message: "down" });
  assert.deepEqual(await Promise.all(calls), [1, 2]);
});

test("a caller that leaves takes nobody with it, and the last one cancels the call", async () => {
  const [users, work] = [shared(), manualWork()];
  const callers = [new AbortController(), new AbortController()];
  const calls = callers.map(({ signal }) => rejectionOf(users.execute("ann", work, { signal })));
  callers[0].abort("first");
  assert.deepEqual([await calls[0], work.runs[0].signal.aborted], ["first", false]);
  callers[1].abort("second");
  const next = users.execute("ann", () => "fresh");
  assert.deepEqual([await calls[1], work.runs[0].signal.aborted, await next], ["second", true, "fresh"]);
});

test("a long-lived signal keeps no listener, and warns of no leak", async (t) => {
  const warned = t.mock.method(process, "emitWarning");
  const { signal } = new AbortController();
  const users = shared();
  await Promise.all(Array.from({ length: 50 }, () => users.execute("ann", () => 1, { signal })));
  await new Promise(setImmediate);
  assert.deepEqual([getEventListeners(signal, "abort").length, warned.mock.callCount()], [0, 0]);
});

test("a caller with a deadline of its own does not wait for a longer call", async () => {
  const { policy, clock } = manualPolicy({});
  const [users, work] = [coalesce(policy), manualWork()];
  const patient = users.execute("ann", work);
  const hurried = rejectionOf(users.execute("ann", work, { totalDuration: 10 }));
  await clock.advance(10);
  assert.equal((await hurried).code, "TIMEOUT");
  work.runs[0].resolve("ann");
  assert.equal(await patient, "ann");
});

test("after delete, a caller does not get what was read before the write", async () => {
  const [users, work] = [shared(), manualWork()];
  const before = users.execute("ann", work);
  users.delete("ann");
  const after = users.execute("ann", work);
  work.runs[0].resolve("old");
  assert.equal(await before, "old");
  const joined = users.execute("ann", work);
  work.runs[1].resolve("new");
  assert.deepEqual([await after, await joined, work.runs.length], ["new", "new", 2]);
});

test("over lastGood, all the callers get the remembered value", async () => {
  const users = coalesce(lastGood(manualPolicy({}).policy));
  await users.execute("ann", () => "Ann");
  assert.deepEqual(await Promise.all([users.execute("ann", fail), users.execute("ann", fail)]), [
    "Ann",
    "Ann",
  ]);
  users.delete("ann");
  await assert.rejects(users.execute("ann", fail));
});

test("over lastGood, a fetch is remembered, and a key with no value gets the caller's fallback", async (t) => {
  const { url } = await upstream(t, [200, {}, "Ann"], 503);
  const users = coalesce(lastGood(manualPolicy({}).policy, { stale: (name) => `${name}?` }));
  const get = (key) =>
    users.fetch(key, url, { read: (response) => response.text(), fallback: () => "guest" });
  assert.deepEqual([await get("ann"), await get("ann"), await get("bob")], ["Ann", "Ann?", "guest"]);
});

test("a missing key, a missing read and a value that can be read only once are refused", async () => {
  await assert.rejects(shared().execute(undefined, fail), /the key must be/);
  await assert.rejects(shared().fetch("a", "http://127.0.0.1"), /needs the option read/);
  await assert.rejects(
    shared().execute("a", () => new Response("once")),
    /read only once/,
  );
  assert.throws(() => coalesce({}), /needs a Policy/);
});
