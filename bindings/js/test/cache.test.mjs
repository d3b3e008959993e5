import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { test } from "node:test";
import { ManualClock, Policy } from "tripline";
import { lastGood } from "tripline/cache";

const down = () => Promise.reject(new Error("down"));
const withStatus = (status) => () => Promise.reject(Object.assign(new Error(`HTTP ${status}`), { status }));

function setUp(options, settings = {}) {
  const clock = new ManualClock();
  const policy = new Policy("users", settings, { clock });
  return { clock, policy, cache: lastGood(policy, options) };
}

/** A call that ends when the test says. */
function pending(cache, key) {
  let end;
  const result = cache.execute(key, () => new Promise((resolve) => (end = resolve)));
  return (value) => {
    end(value);
    return result;
  };
}

test("a failure gets its own key's last value, and still counts as a failure", async () => {
  const { cache, policy } = setUp({}, { circuitBreaker: {} });
  await cache.execute("ann", () => "first");
  assert.equal(await cache.execute("ann", () => "second"), "second");
  assert.equal(await cache.execute("ann", down), "second");
  await assert.rejects(cache.execute("bob", down), /down/);
  assert.equal(policy.snapshot().failedCalls, 2);

  policy.transitionTo("FORCED_OPEN");
  assert.equal(await cache.execute("ann", assert.fail), "second");
  assert.equal(await cache.execute("bob", assert.fail, { fallback: (e) => e.code }), "CIRCUIT_BREAKER_OPEN");
});

test("values that are falsy are remembered, and a fallback's value is not", async () => {
  const { cache } = setUp();
  for (const value of [undefined, null, 0, false]) {
    await cache.execute(1, () => value);
    assert.equal(await cache.execute(1, down, { fallback: assert.fail }), value);
  }
  await cache.execute(2, down, { fallback: () => "guest" });
  await assert.rejects(cache.execute(2, down), /down/);
});

test("a value expires on the policy's clock, however often it is served", async () => {
  const stale = (value, { ageMs, error }) => [value, ageMs, error.message];
  const { cache, clock } = setUp({ maxAgeMs: 1000, stale });
  await cache.execute("ann", () => "value");
  await clock.advance(1000);
  assert.deepEqual(await cache.execute("ann", down), ["value", 1000, "down"]);
  await clock.advance(1);
  await assert.rejects(cache.execute("ann", down), /down/);
});

test("the least recently used key makes room", async () => {
  const { cache } = setUp({ maxEntries: 2 });
  for (const key of ["a", "b", "a", "c"]) await cache.execute(key, () => key);
  const left = ["a", "b", "c"].map((key) => cache.execute(key, down, { fallback: () => "gone" }));
  assert.deepEqual(await Promise.all(left), ["a", "gone", "c"]);
});

test("a 404 forgets the value, and a cancellation does not", async () => {
  const { cache } = setUp();
  await cache.execute("ann", () => "value");
  await assert.rejects(cache.execute("ann", down, { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal(await cache.execute("ann", withStatus(429)), "value");
  await assert.rejects(cache.execute("ann", withStatus(404)), /404/);
  await assert.rejects(cache.execute("ann", down), /down/);
});

test("a late answer replaces neither a newer one nor a deletion", async () => {
  const { cache } = setUp();
  const endOld = pending(cache, "ann");
  await cache.execute("ann", () => "new");
  assert.equal(await endOld("old"), "old");
  assert.equal(await cache.execute("ann", down), "new");

  const endDeleted = pending(cache, "ann");
  cache.delete("ann");
  await endDeleted("deleted");
  await assert.rejects(cache.execute("ann", down), /down/);
});

test("fetch remembers only what a 2xx response held", async (t) => {
  const server = createServer(({ url }, response) => response.writeHead(url.slice(1)).end(`body of ${url}`));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const { cache } = setUp();
  const get = (status) =>
    cache.fetch("ann", `http://127.0.0.1:${server.address().port}/${status}`, {
      read: (response) => response.text(),
      fallback: () => "guest",
    });
  const answers = [];
  for (const status of [200, 503, 304, 429, 403, 503]) answers.push(await get(status));
  assert.deepEqual(answers, ["body of /200", "body of /200", "", "body of /200", "body of /403", "guest"]);
});

test("a missing key and other mistakes are refused by name", async () => {
  const { cache, policy } = setUp();
  for (const key of [undefined, null, "", Number.NaN, {}]) {
    await assert.rejects(cache.execute(key, assert.fail), /the key must be/);
  }
  await assert.rejects(
    cache.execute("ann", assert.fail, { fallback: "guest" }),
    /fallback must be a function/,
  );
  await assert.rejects(cache.fetch("ann", "http://127.0.0.1/"), /needs the option read/);
  await assert.rejects(
    cache.execute("ann", () => new Response("once")),
    /read only once/,
  );
  assert.throws(() => lastGood({ maxEntries: 5 }), /needs a Policy/);
  assert.throws(() => lastGood(policy, { maxAgeMs: "1h" }), /maxAgeMs must be a whole number/);
  assert.throws(() => lastGood(policy, { maxEntries: Number.POSITIVE_INFINITY }), /maxEntries must be/);
  assert.throws(() => lastGood(policy, { ttl: 5 }), /no option ttl/);
});

test("what one caller does to its value does not reach the next", async () => {
  const { cache } = setUp();
  const fetched = () => ({
    items: [{ price: 10 }],
    at: new URL("http://shop/"),
    ...JSON.parse('{"__proto__":{}}'),
  });
  for (const work of [fetched, down, down]) {
    const value = await cache.execute("popular", work);
    assert.deepEqual(value, fetched());
    value.items[0].price = 5;
    value.items.push("for this caller");
  }
});

test("a value may be deep, or hold itself", async () => {
  const { cache } = setUp();
  const value = { deep: JSON.parse("[".repeat(50_000) + "]".repeat(50_000)) };
  value.self = value;
  await cache.execute("key", () => value);
  const served = await cache.execute("key", down);
  assert.ok(served !== value && served.self === served);
});

test("what can be read only once is refused", async () => {
  const { cache } = setUp();
  const streams = [new Blob(["a"]).stream(), Readable.from(["a"]), (async function* () {})(), [].values()];
  for (const value of streams.flatMap((stream) => [stream, { body: stream }, { data: stream }])) {
    await assert.rejects(
      cache.execute("key", () => value),
      /can be read only once/,
    );
  }
});
