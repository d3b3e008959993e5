import { createServer } from "node:http";
import Fastify, { type FastifyRequest } from "fastify";
import { type Context, Hono } from "hono";
import { Policy, Registry } from "tripline";
import { guard } from "tripline/server";

const policy = new Policy("api");
const registry = new Registry({ policies: { server: {} } });

new Hono().use(guard(registry, { key: (context: Context) => context.req.header("x-tenant") }));
Fastify().addHook(
  "onRequest",
  guard(registry, { key: (request: FastifyRequest) => request.headers["x-tenant"] }),
);
Fastify().register(guard(policy, { maxEventLoopDelay: "100ms" }));
createServer((request, response) => guard(policy)(request, response, () => response.end()));

// @ts-expect-error: there is no such priority.
guard(policy, { priority: "urgent" });
