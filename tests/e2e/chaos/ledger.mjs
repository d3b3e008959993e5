// What the payment processor and the gateway have on disk.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { until } from "./support.mjs";

const Database = createRequire(new URL("../../../examples/streaming/", import.meta.url))("better-sqlite3");

function query(file, sql) {
  const db = new Database(file);
  try {
    return db.prepare(sql).all();
  } finally {
    db.close();
  }
}

export const charges = ({ data }) => query(`${data}/processor.db`, "SELECT * FROM charges");

/** Waits for the queue to drain, then checks the processor's own books. */
export async function assertChargedOnce(service, accepted) {
  const queued = () => query(`${service.data}/gateway.db`, "SELECT 1 FROM payments WHERE status = 'queued'");
  await until("the queue is empty", () => queued().length === 0);
  const charged = charges(service).map(({ orderId }) => orderId);
  assert.equal(new Set(charged).size, charged.length, "an order was charged twice");
  assert.deepEqual(
    accepted.filter((orderId) => !charged.includes(orderId)),
    [],
    "accepted payments were lost",
  );
}
