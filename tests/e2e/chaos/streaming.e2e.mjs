// The streaming example's fallbacks, one at a time.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { assertChargedOnce, charges } from "./ledger.mjs";
import { startStreaming, until } from "./support.mjs";

const GUEST = { status: 200, body: { id: null, name: "Guest", rights: [], degraded: true } };

/** On a busy machine, a first call may time out though its upstream is well. */
const fresh = (ask) =>
  until("the upstream answers", async () => {
    const answer = await ask();
    return !answer.body.degraded && answer;
  });

test("users fall back on their own last record, and a token on no rights", async (t) => {
  const { ask, session, upstreams } = await startStreaming(t);
  assert.equal((await fresh(() => ask("/users/7"))).body.name, "Viewer 7");
  assert.equal((await fresh(() => ask("/users/nobody"))).status, 404);
  assert.deepEqual((await fresh(() => session("token-7"))).body.rights, ["watch"]);
  assert.equal((await fresh(() => session("forged"))).status, 401);

  await upstreams.users.kill();
  assert.deepEqual((await ask("/users/7")).body, { id: "7", name: "Viewer 7", degraded: true });
  assert.deepEqual(await ask("/users/8"), GUEST);
  assert.deepEqual(await ask("/users/nobody"), GUEST);
  assert.deepEqual(await session("token-7"), GUEST);
});

test("an open breaker shows in the health document, and the service stays up", async (t) => {
  const { ask, upstreams } = await startStreaming(t);
  await upstreams.recommendations.kill();
  const health = await until("the breaker opens", async () => {
    assert.equal((await ask("/recommendations/7")).body.items.length, 3);
    const health = await ask("/health");
    return health.body.components.circuitBreakers.details.recommendations.status !== "UP" && health;
  });
  const { users, recommendations } = health.body.components.circuitBreakers.details;
  assert.deepEqual([health.status, health.body.status, users.status], [200, "UP", "UP"]);
  assert.deepEqual([recommendations.status, recommendations.details.failureRate], ["CIRCUIT_OPEN", "100.0%"]);
});

test("a payment is charged once, declined, or refused as malformed", async (t) => {
  const service = await startStreaming(t);
  const { ask, pay } = service;
  assert.equal((await fresh(() => pay("a"))).status, 201);
  assert.equal((await pay("a")).status, 201);
  assert.equal((await pay("a", 5)).status, 409);
  assert.equal((await pay("b", -5)).status, 400);
  assert.equal((await fresh(() => pay("c", 200_000))).status, 402);
  assert.equal((await ask("/payments/a")).body.status, "charged");
  assert.equal((await ask("/payments/c")).body.status, "declined");
  assert.equal((await ask("/payments/b")).status, 404);
  assert.deepEqual(
    charges(service).map(({ orderId }) => orderId),
    ["a"],
  );
});

test("SIGKILL of the gateway loses no accepted payment and charges none twice", async (t) => {
  const service = await startStreaming(t);
  const { gateway, upstreams, pay, delay } = service;
  const crash = async () => {
    await gateway.kill();
    await gateway.start();
  };

  // Accepted, and never sent.
  await upstreams.payments.kill();
  assert.equal((await pay("queued")).status, 202);
  await crash();
  await upstreams.payments.start();
  await assertChargedOnce(service, ["queued"]);

  // Charged, and the gateway dies before it hears so.
  await delay("payments", 60_000);
  const unanswered = pay("unheard").catch(() => {});
  await until("it is charged", () => charges(service).some(({ orderId }) => orderId === "unheard"));
  await gateway.kill();
  await Promise.all([unanswered, delay("payments", 0)]);
  await gateway.start();
  await assertChargedOnce(service, ["unheard"]);
  assert.ok(charges(service).find(({ orderId }) => orderId === "unheard").requests > 1, "it was sent again");

  // Under load, with clients that send an order again until it is accepted.
  await delay("payments", 20);
  const accepted = [];
  let isOver = false;
  const clients = Array.from({ length: 8 }, async (_, client) => {
    for (let n = 0; !isOver; n++) {
      const orderId = `order-${client}-${n}`;
      await until("it is accepted", async () => (await pay(orderId).catch(() => {}))?.status < 300);
      accepted.push(orderId);
    }
  });
  for (let round = 0; round < 3; round++) {
    const goal = accepted.length + 40;
    await until("payments flow", () => accepted.length >= goal);
    await crash();
  }
  isOver = true;
  await Promise.all(clients);
  await assertChargedOnce(service, accepted);
});

test("`npm start` prints a gateway that answers", async (t) => {
  const { data, stop } = await startStreaming(t);
  await stop();
  const env = { ...process.env, DATA: data, PORT: "0" };
  const child = spawn(process.execPath, ["examples/streaming/start.mjs"], { env });
  try {
    const [url] = String(await once(child.stdout, "data")).match(/http:\S+/);
    assert.equal((await fetch(`${url}/health`)).status, 200);
  } finally {
    child.kill();
    await once(child, "close");
  }
});
