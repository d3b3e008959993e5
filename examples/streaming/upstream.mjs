// One of the three dependencies: `node upstream.mjs users|payments|recommendations`.
// `POST /delay/MS` makes it that slow to answer.

import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import Fastify from "fastify";
import { serve } from "./process.mjs";

const services = {
  users(app) {
    app.get("/users/:id", async ({ params: { id } }, reply) =>
      /^\d+$/.test(id) ? { id, name: `Viewer ${id}` } : reply.code(404).send({ error: "no such user" }),
    );
    app.get("/session", async ({ headers }, reply) => {
      const id = headers.authorization?.match(/^Bearer token-(\d+)$/)?.[1];
      return id ? { id, rights: ["watch"] } : reply.code(401).send({ error: "the token is not valid" });
    });
  },

  // Like a real processor, it charges once for each idempotency key, and remembers that across restarts.
  payments(app) {
    const db = new Database(`${process.env.DATA}/processor.db`);
    db.pragma("journal_mode = WAL");
    db.exec("CREATE TABLE IF NOT EXISTS charges (key PRIMARY KEY, orderId, cents, requests DEFAULT 1)");
    const charge = db.prepare(`INSERT INTO charges (key, orderId, cents) VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET requests = requests + 1`);
    const find = db.prepare("SELECT 1 FROM charges WHERE key = ?");

    app.post("/charges", async ({ headers, body }, reply) => {
      if (body.cents > 100_000) return reply.code(402).send({ status: "declined" });
      charge.run(headers["idempotency-key"], body.orderId, body.cents);
      return { status: "charged" };
    });
    app.get("/charges/:key", async ({ params }, reply) =>
      find.get(params.key) ? { status: "charged" } : reply.code(404).send({ error: "no such charge" }),
    );
  },

  recommendations(app) {
    app.get("/recommendations/:id", async ({ params }) => ({ items: [`Picked for viewer ${params.id}`] }));
  },
};

const app = Fastify();
let delayMs = 0;
app.post("/delay/:ms", async ({ params }) => {
  delayMs = Number(params.ms);
  return { delayMs };
});
app.register(async (service) => {
  // The work is done first and only the answer is late, which is the hard case for a payment.
  service.addHook("onSend", () => sleep(delayMs));
  services[process.argv[2]](service);
});
await serve(app);
