// The gateway's process: the routes, protected by the policies of application.yml.

import { fileURLToPath } from "node:url";
import { coalesce, lastGood } from "tripline/cache";
import { loadRegistry } from "tripline/node";
import { registerMetrics } from "tripline/prom-client";
import { createApp, degraded } from "./app.mjs";
import { serve } from "./process.mjs";

const settings = fileURLToPath(new URL("application.yml", import.meta.url));
const registry = await loadRegistry(settings, { logger: new console.Console(process.stdout) });
registerMetrics(registry);

const users = registry.get("users");
const app = createApp({
  users,
  userRecords: coalesce(lastGood(users, { maxEntries: 10_000, stale: ({ body }) => degraded(body) })),
  payments: registry.get("payments"),
  recommendations: registry.get("recommendations"),
});
app.get("/health", async (_, reply) => {
  const health = registry.health();
  return reply.code(health.status === "UP" ? 200 : 503).send(health);
});
process.once("SIGTERM", async () => {
  await Promise.all([app.close(), registry.drain({ timeout: "10s" })]);
  process.exit();
});
await serve(app);
