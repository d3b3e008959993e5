// Payments that outlive a dead processor and a dead gateway.
//
// A payment and its idempotency key are on disk before the first attempt. So whatever happens to that
// attempt, the payment is still known, and sending it again cannot charge twice.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";

const DRAIN_PAUSE_MS = 500;
const HTTP_STATUS = { charged: 201, queued: 202, declined: 402 };

export class Payments {
  #policy;
  #url;
  #sql;
  /** The orders with an attempt under way, which the drain leaves alone. */
  #sending = new Set();

  constructor(file, policy, url) {
    this.#policy = policy;
    this.#url = url;
    const db = new Database(file);
    db.pragma("journal_mode = WAL");
    db.pragma("synchronous = FULL");
    db.exec(`
      CREATE TABLE IF NOT EXISTS payments (
        orderId TEXT PRIMARY KEY, cents INTEGER NOT NULL, key TEXT NOT NULL, status TEXT NOT NULL);
      CREATE INDEX IF NOT EXISTS queue ON payments (status) WHERE status = 'queued'`);
    this.#sql = {
      add: db.prepare("INSERT INTO payments VALUES (?, ?, ?, 'queued') ON CONFLICT DO NOTHING"),
      find: db.prepare("SELECT * FROM payments WHERE orderId = ?"),
      settle: db.prepare("UPDATE payments SET status = ? WHERE orderId = ?"),
      next: db.prepare(
        "SELECT rowid, * FROM payments WHERE status = 'queued' AND rowid > ? ORDER BY rowid LIMIT 1",
      ),
    };
  }

  /** A client that got no answer may send the same order again. */
  async pay({ orderId, cents }) {
    this.#sql.add.run(orderId, cents, randomUUID());
    const payment = this.#sql.find.get(orderId);
    if (payment.cents !== cents) return { status: 409, body: { error: "this order has another amount" } };

    const status =
      payment.status === "queued" ? await this.#send(payment, { fallback: () => "queued" }) : payment.status;
    return { status: HTTP_STATUS[status], body: { orderId, status, degraded: status === "queued" } };
  }

  /** Asks the processor, which may have made a charge whose answer was lost. */
  async status(orderId) {
    const payment = this.#sql.find.get(orderId);
    if (!payment) return { status: 404, body: { error: "no such order" } };
    const known = await this.#policy.fetch(`${this.#url}/charges/${payment.key}`, {
      read: async (response) => ({ status: (await response.json()).status ?? payment.status }),
      fallback: () => ({ status: payment.status, degraded: true }),
    });
    return { status: 200, body: { orderId, ...known } };
  }

  /** Sends the queue through the same policy, so it waits out an open breaker and takes one slot at most. */
  async drainForever() {
    while (true) {
      await this.#drainOnce();
      await sleep(DRAIN_PAUSE_MS);
    }
  }

  /** It moves on after a failure, so that one bad payment does not hold up those behind it. */
  async #drainOnce() {
    for (let payment = this.#sql.next.get(0); payment; payment = this.#sql.next.get(payment.rowid)) {
      if (this.#sending.has(payment.orderId)) continue;
      const status = await this.#send(payment).catch(() => "queued");
      if (status === "queued") await sleep(DRAIN_PAUSE_MS);
    }
  }

  async #send({ orderId, cents, key }, options) {
    this.#sending.add(orderId);
    try {
      const status = await this.#policy.fetch(`${this.#url}/charges`, {
        method: "POST",
        headers: { "content-type": "application/json", "idempotency-key": key },
        body: JSON.stringify({ orderId, cents }),
        // Only the processor's own verdict settles a payment.
        read: async (response) =>
          response.ok || response.status === 402 ? (await response.json()).status : "queued",
        ...options,
      });
      if (status !== "queued") this.#sql.settle.run(status, orderId);
      return status;
    } finally {
      this.#sending.delete(orderId);
    }
  }
}
