// The gateway's routes. An answer that came from a fallback has `degraded: true`.

import Fastify from "fastify";
import { Gauge, register } from "prom-client";
import { Payments } from "./payments.mjs";

/** The requests that the gateway serves at once. Past that it is down for everyone. */
const WORKERS = 100;
const ANONYMOUS = { id: null, name: "Guest", rights: [] };
const POPULAR = ["The Long Outage", "Half Open", "Three Retries"];
const PAYMENT = {
  type: "object",
  required: ["orderId", "cents"],
  properties: {
    orderId: { type: "string", minLength: 1, maxLength: 100 },
    cents: { type: "integer", minimum: 1, maximum: Number.MAX_SAFE_INTEGER },
  },
};

const read = async (response) => ({ status: response.status, body: await response.json() });
export const degraded = (body) => ({ status: 200, body: { ...body, degraded: true } });

/** It is given a policy for each dependency, and `userRecords`, the users' policy with its last good values. */
export function createApp({ users, userRecords, payments: paymentsPolicy, recommendations }) {
  const { USERS_URL, PAYMENTS_URL, RECOMMENDATIONS_URL, DATA } = process.env;
  const app = Fastify();
  const worker = workerPool();

  app.get(
    "/users/:id",
    worker(({ params: { id } }) =>
      userRecords.fetch(id, `${USERS_URL}/users/${encodeURIComponent(id)}`, {
        read,
        fallback: () => degraded(ANONYMOUS),
      }),
    ),
  );

  // Rights come only from a validation made just now. A remembered one would outlive a revoked token.
  app.get(
    "/session",
    worker(({ headers: { authorization = "" } }) =>
      users.fetch(`${USERS_URL}/session`, {
        headers: { authorization },
        read,
        fallback: () => degraded(ANONYMOUS),
      }),
    ),
  );

  app.get(
    "/recommendations/:id",
    worker(({ params: { id } }) =>
      recommendations.fetch(`${RECOMMENDATIONS_URL}/recommendations/${encodeURIComponent(id)}`, {
        read,
        fallback: () => degraded({ items: POPULAR }),
      }),
    ),
  );

  const payments = new Payments(`${DATA}/gateway.db`, paymentsPolicy, PAYMENTS_URL);
  payments.drainForever();
  app.post(
    "/payments",
    { schema: { body: PAYMENT } },
    worker(({ body }) => payments.pay(body)),
  );
  app.get(
    "/payments/:orderId",
    worker(({ params }) => payments.status(params.orderId)),
  );

  app.get("/metrics", async (_, reply) => reply.type(register.contentType).send(await register.metrics()));
  return app;
}

/** Stands for the fixed pool of threads of a server that blocks. A handler keeps its worker even if its client leaves. */
function workerPool() {
  const peakUse = new Gauge({ name: "gateway_peak_worker_ratio", help: "The largest share of workers busy" });
  let busy = 0;
  let peak = 0;
  return (handler) => async (request, reply) => {
    if (busy === WORKERS) return reply.code(503).send({ error: "every worker is busy" });
    peak = Math.max(peak, ++busy);
    peakUse.set(peak / WORKERS);
    try {
      const { status, body } = await handler(request);
      return reply.code(status).send(body);
    } finally {
      busy--;
    }
  };
}
