// `policy.stream`, on the manual clock.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { test } from "node:test";
import { errorCode } from "tripline";
import { hang, manualPolicy, rejectionOf, track } from "./manual.mjs";
import { RETRY, windowOf } from "./support.mjs";

const ONE_SLOT = { ...RETRY, bulkhead: { maxConcurrentCalls: 1 }, timeLimiter: { timeoutDuration: "1s" } };
const slotsOf = (policy) => policy.snapshot().concurrentCalls;

/** Yields each step, but throws an error and awaits a function. */
async function* play(...steps) {
  for (const step of steps) {
    if (step instanceof Error) throw step;
    if (typeof step === "function") await step();
    else yield step;
  }
}

async function collect(items) {
  const all = [];
  for await (const item of await items) all.push(item);
  return all;
}

test("it takes a generator, a web stream, a Node stream, or a promise of one", async () => {
  for (const items of [[], [1], [1, undefined, { status: 503, headers: new Headers() }]]) {
    for (const open of [
      () => play(...items),
      async () => play(...items),
      () => ReadableStream.from(items),
      () => Readable.from(items),
    ]) {
      const { policy } = manualPolicy(ONE_SLOT);
      assert.deepEqual(await collect(policy.stream(open)), items);
      assert.deepEqual([slotsOf(policy), windowOf(policy)], [0, [1, 0]]);
    }
  }
});

test("work that gives no stream is the caller's bug, and is run once", async () => {
  const { policy } = manualPolicy(ONE_SLOT);
  let runs = 0;
  await assert.rejects(
    policy.stream(() => ++runs),
    /the result of the work must be an async iterable/,
  );
  assert.deepEqual([runs, windowOf(policy)], [1, [0, 0]]);
});

test("it is retried until its first item, and never after", async () => {
  const { policy, clock } = manualPolicy({ ...ONE_SLOT, bulkhead: {} });
  const [late, signals] = [new Error("late"), []];
  const opening = policy.stream(({ attempt, signal }) => {
    signals.push(signal);
    return [play(new Error("early")), play(hang), play("a", "b", late)][attempt - 1];
  });
  await clock.advance(1000);
  const seen = [];
  await assert.rejects(async () => {
    for await (const item of await opening) seen.push(item);
  }, late);
  assert.deepEqual(
    [seen, signals.length, signals[1].aborted, windowOf(policy)],
    [["a", "b"], 3, true, [3, 3]],
  );
});

test("a stall gives the reader TIMEOUT, even from a source that ignores its signal", async () => {
  const { policy, clock } = manualPolicy(ONE_SLOT);
  const reading = track(collect(policy.stream(() => play("a", hang))));
  await clock.advance(29_999);
  assert.deepEqual([reading.status, slotsOf(policy)], ["pending", 1]);
  await clock.advance(1);
  assert.deepEqual([errorCode(reading.error), slotsOf(policy), windowOf(policy)], ["TIMEOUT", 0, [1, 1]]);
});

test("a slow reader is no stall, and a stream that nobody reads gives up its slot", async () => {
  const { policy, clock } = manualPolicy(ONE_SLOT);
  const items = await policy.stream(() => play(1, 2, 3));
  await clock.advance(29_999);
  assert.equal(slotsOf(policy), 1);
  await clock.advance(600_000);
  assert.equal(slotsOf(policy), 0);
  assert.deepEqual([await collect(items), policy.snapshot().failedCalls], [[1, 2, 3], 0]);
});

test("leaving the loop stops the work, and frees the slot", async () => {
  const { policy } = manualPolicy(ONE_SLOT);
  const stopped = [];
  const node = new PassThrough().on("close", () => stopped.push("node"));
  node.write("a");
  async function* generator() {
    try {
      yield* play(1, 2);
    } finally {
      stopped.push("generator");
    }
  }
  const web = new ReadableStream({ pull: (source) => source.enqueue(1), cancel: () => stopped.push("web") });
  for (const source of [node, generator(), web]) {
    let signal;
    const open = (context) => {
      signal = context.signal;
      return source;
    };
    for await (const _ of await policy.stream(open)) break;
    assert.deepEqual([signal.aborted, slotsOf(policy)], [true, 0]);
  }
  await new Promise(setImmediate);
  assert.deepEqual(
    [stopped.sort(), windowOf(policy)],
    [
      ["generator", "node", "web"],
      [3, 0],
    ],
  );
});

test("the caller's signal ends a read that is pending, and is let go at the end", async () => {
  const { policy, clock } = manualPolicy(ONE_SLOT);
  const caller = new AbortController();
  await collect(policy.stream(() => play(1, 2), caller));
  assert.equal(getEventListeners(caller.signal, "abort").length, 0);
  const reading = rejectionOf(collect(policy.stream(() => play(1, hang), caller)));
  await clock.advance(10);
  caller.abort("left");
  assert.deepEqual([await reading, slotsOf(policy), policy.snapshot().failedCalls], ["left", 0, 0]);
});

test("an error that comes as the first item is retried, and a later one is passed on as a failure", async () => {
  const { policy } = manualPolicy(ONE_SLOT);
  const overloaded = { type: "error", error: { type: "overloaded_error", message: "Overloaded" } };
  const open = ({ attempt }) => (attempt === 1 ? play({ type: "start" }, overloaded) : play("a", overloaded));
  assert.deepEqual(
    [await collect(policy.stream(open)), windowOf(policy)],
    [
      ["a", overloaded],
      [2, 2],
    ],
  );

  const logLine = { type: "error", message: "disk full" };
  assert.deepEqual(
    [await collect(policy.stream(() => play(logLine))), windowOf(policy)],
    [[logLine], [3, 2]],
  );
});

test("a classifier is given the first item, and a fallback stands in for the stream", async () => {
  const { policy } = manualPolicy(ONE_SLOT);
  const sources = [];
  const open = () => sources[sources.push(Readable.from(["busy", "more"])) - 1];
  const classify = ({ value }) => value === "busy" && { outcome: "failure" };
  assert.deepEqual(await collect(policy.stream(open, { classify, fallback: () => ["sorry"] })), ["sorry"]);
  assert.deepEqual(
    sources.map(({ destroyed }) => destroyed),
    [true, true, true],
  );
});

test("a hedge that gives the first item stops the other stream", async () => {
  const { policy, clock } = manualPolicy({ hedge: { delay: 100 } });
  const slow = new PassThrough();
  const reading = collect(
    policy.stream(({ attempt }) => (attempt === 1 ? slow : play(1, 2)), { idempotent: true }),
  );
  await clock.advance(100);
  assert.deepEqual([await reading, slow.destroyed], [[1, 2], true]);
});

test("reads that are not awaited get their items in order", async () => {
  const items = await manualPolicy(ONE_SLOT).policy.stream(() => play(1, 2, 3));
  const results = await Promise.all(Array.from({ length: 5 }, () => items.next()));
  assert.deepEqual(
    results.map(({ value }) => value),
    [1, 2, 3, undefined, undefined],
  );
});
