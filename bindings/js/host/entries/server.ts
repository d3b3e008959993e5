// `tripline/server`: a policy in front of a server's own routes.

import type { IncomingMessage, ServerResponse } from "node:http";
import {
  type Duration,
  internals,
  type Policy,
  type Priority,
  type Registry,
  ResilienceError,
} from "tripline";
import { LagMonitor } from "../server/lag.js";
import {
  type FastifyReply,
  FastifyRoute,
  type HonoContext,
  HonoRoute,
  NodeRoute,
  type Route,
} from "../server/routes.js";

/** Each function is given what the framework gives a middleware first: the request, or Hono's context. */
export interface GuardOptions<Request> {
  /** The name of the registry's policy, or a function that gives it: "server". */
  name?: string | ((request: Request) => string);
  /** Gives the key of a policy of its own in the registry, such as a tenant. Requests with none share one. */
  key?: (request: Request) => string | number | readonly string[] | null | undefined;
  /** A function may give any text, such as a header's. What is not `high` or `low` counts as `normal`. */
  priority?: Priority | ((request: Request) => unknown);
  /** While the event loop lags by more than this, requests are refused: `low` ones first, `high` ones never. */
  maxEventLoopDelay?: Duration;
}

/** A middleware for Express, NestJS and Hono, and an `onRequest` hook or a plugin for Fastify. */
// biome-ignore lint/suspicious/noExplicitAny: Hono wants a promise, and Fastify's types refuse a hook that may give one
export type Guard = (request: unknown, responseOrNext: unknown, next?: (error?: never) => void) => any;

const OPTIONS = ["name", "key", "priority", "maxEventLoopDelay"];
/** A route is run once: its response is already on the way when the policy sees it. */
const NEVER_AGAIN = { method: "GET", idempotencyKey: undefined, isProxied: true, isReplayable: false };

let monitor: LagMonitor | undefined;

function checkOptions(source: Policy | Registry, options: GuardOptions<never>): void {
  const { name, key, priority } = options;
  const isRegistry = typeof Object(source).get === "function";
  if (!isRegistry && typeof Object(source).send !== "function")
    throw new TypeError("guard needs a Policy or a Registry first");
  for (const option of Object.keys(options)) {
    if (!OPTIONS.includes(option))
      throw new TypeError(`guard has no option ${option}; it has ${OPTIONS.join(", ")}`);
  }
  if (!isRegistry && (name !== undefined || key !== undefined)) {
    throw new TypeError("name and key choose a policy of a Registry, but guard was given a Policy");
  }
  if (key !== undefined && typeof key !== "function")
    throw new TypeError("key must be a function of the request");
  if (typeof priority !== "function" && ![undefined, "high", "normal", "low"].includes(priority)) {
    throw new TypeError('priority must be "high", "normal", "low" or a function of the request');
  }
}

/** Other objects, such as the promise of an async function, would all give one text and so share one limit. */
function keyText(key: unknown): string | undefined {
  if (typeof key === "object" && key !== null && key.toString === Object.prototype.toString)
    throw new TypeError("key must give a string or a number, but gave an object or a promise");
  return key?.toString() || undefined;
}

class RequestGuard<Request> {
  readonly #source: Policy | Registry;
  readonly #options: GuardOptions<Request>;
  /** Negative if there is none. */
  readonly #maxDelayMs: number;

  constructor(source: Policy | Registry, options: GuardOptions<Request>) {
    checkOptions(source, options);
    this.#source = source;
    this.#options = { ...options };
    this.#maxDelayMs = internals.serverRules.duration("maxEventLoopDelay", options.maxEventLoopDelay);
    if (this.#maxDelayMs >= 0) monitor ??= new LagMonitor();
    // A name that the config lacks is reported now, and not at the first request.
    const { name = "server" } = options;
    if ("get" in source && typeof name !== "function") source.get(name);
  }

  /** It throws if a function of the options does, and never rejects with an error of the policy's. */
  run(request: Request, route: Route): Promise<unknown> {
    const policy = this.#policyFor(request);
    const priority = this.#priorityOf(request);
    const { serverRules } = internals;
    if (monitor !== undefined && this.#maxDelayMs >= 0) {
      const { delayMs, peakMs } = monitor.read(route.connection);
      const failure = serverRules.shed(policy.handle, priority, delayMs, peakMs, this.#maxDelayMs);
      if (failure !== undefined)
        return Promise.resolve(route.answer(serverRules.reply(policy.handle, failure), failure));
    }
    return policy
      .send(route, NEVER_AGAIN, { signal: route.signal, priority, context: request })
      .catch((error) => {
        if (route.isAnswered || route.signal.aborted) return;
        if (!(error instanceof ResilienceError)) throw error;
        route.answer(serverRules.reply(policy.handle, error), error);
      });
  }

  #policyFor(request: Request): Policy {
    const source = this.#source;
    if (!("get" in source)) return source;
    const { name = "server", key } = this.#options;
    return source.get(typeof name === "function" ? name(request) : name, keyText(key?.(request)));
  }

  #priorityOf(request: Request): Priority {
    const { priority } = this.#options;
    const given = typeof priority === "function" ? priority(request) : priority;
    return given === "high" || given === "low" ? given : "normal";
  }
}

/**
 * Runs each request of a server under a policy, and answers for it when the policy refuses it or times it out.
 * A 5xx of the route's is a failure. A route is never run twice.
 */
// biome-ignore lint/suspicious/noExplicitAny: each framework has its own type, which a caller may name
export function guard<Request = any>(source: Policy | Registry, options: GuardOptions<Request> = {}): Guard {
  const requestGuard = new RequestGuard(source, options);

  async function guardHono(context: unknown, next: () => Promise<void>): Promise<Response | undefined> {
    const route = new HonoRoute(context as HonoContext, next);
    await requestGuard.run(context as Request, route);
    return route.reply;
  }

  // Fastify takes a hook that gives a promise for one that will not call `next`, so only Hono is given one.
  function middleware(first: object, second: object, next?: (error?: unknown) => void): unknown {
    if (next === undefined || typeof second === "function")
      return guardHono(first, second as () => Promise<void>);
    if ("addHook" in first) {
      (first.addHook as (name: string, hook: unknown) => void)("onRequest", middleware);
      return next();
    }
    const route =
      "raw" in second
        ? new FastifyRoute(first as { raw: IncomingMessage }, second as FastifyReply, next)
        : new NodeRoute(first as IncomingMessage, second as ServerResponse, next);
    void requestGuard.run(first as Request, route);
    return undefined;
  }

  // As a Fastify plugin, it guards the routes beside it, and not only those registered inside it.
  return Object.assign(middleware, { [Symbol.for("skip-override")]: true }) as Guard;
}
