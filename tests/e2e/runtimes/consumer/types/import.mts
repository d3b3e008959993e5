import { errorCode, ManualClock, Policy, ResilienceError } from "tripline";

export * as cache from "tripline/cache";
export * as node from "tripline/node";
export * as otel from "tripline/otel";
export * as promClient from "tripline/prom-client";
export * as redis from "tripline/redis";
export * as undici from "tripline/undici";

const policy = new Policy("typed", { retry: { maxAttempts: 2 } }, { clock: new ManualClock() });

export const attempt: Promise<number> = policy.execute(async (call) => call.attempt);
export const response: Promise<Response> = policy.fetch("http://localhost");
export const describe = (error: unknown): string =>
  error instanceof ResilienceError ? error.policy : errorCode(error);

// @ts-expect-error: the result keeps the function's type.
export const text: Promise<string> = policy.execute(async () => 1);
// @ts-expect-error: there is no such state.
policy.transitionTo("AJAR");
