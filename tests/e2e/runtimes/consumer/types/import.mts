import type { HedgeSettings, RefusalCode, Verdict } from "tripline";
import { errorCode, ManualClock, Policy, protect, ResilienceError } from "tripline";

export * as cache from "tripline/cache";
export * as node from "tripline/node";
export * as otel from "tripline/otel";
export * as promClient from "tripline/prom-client";
export * as redis from "tripline/redis";
export * as server from "tripline/server";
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

interface User {
  id: number;
}

export const parts: [HedgeSettings, RefusalCode, Verdict] = [{ delay: "1s" }, "RATE_LIMITED", "ignored"];
export const unset = new Policy("unset", { preset: "standard", retry: { jitter: null } });
export const asFetch: typeof fetch = (input, init) => policy.fetch(input, init);
export const read: Promise<User | null> = policy.fetch("/", {
  read: (it) => it.json() as Promise<User>,
  fallback: () => null,
});
export const getUser: (id: number) => Promise<User> = policy.wrap((id: number) => ({ id }));
export const words: Promise<AsyncIterable<string>> = policy.stream(async function* () {
  yield "word";
});
export const retryInMs: number | null = policy.record(policy.acquire({ cost: 3 }), "failure").retryInMs;

export class Users {
  @protect(policy, { priority: "high" })
  async find(id: number): Promise<User> {
    return { id };
  }

  // @ts-expect-error: a protected method gives a promise, so it must say so.
  @protect(policy)
  count(): number {
    return 0;
  }
}

// @ts-expect-error: without read, fetch gives a Response.
export const unread: Promise<User> = policy.fetch("/");
// @ts-expect-error: the fallback's value is among the results.
export const sure: Promise<User> = policy.execute(() => ({ id: 1 }), { fallback: () => null });
// @ts-expect-error: a wrapped function keeps its arguments.
policy.wrap((id: number) => id)("7");
// @ts-expect-error: a stream's work must give an async iterable.
policy.stream(async () => 1);
// @ts-expect-error: there is no such option.
policy.execute(() => 1, { timeout: 5 });
// @ts-expect-error: there is no such priority.
policy.execute(() => 1, { priority: "urgent" });
// @ts-expect-error: there is no such key.
new Policy("typo", { retry: { maxAtempts: 2 } });
