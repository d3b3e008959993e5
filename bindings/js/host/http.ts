// HTTP helpers that need no policy.

import * as engine from "../generated/engine.js";
import { expectType } from "./arguments.js";
import { type FailureDetails, findResilienceError, invalid } from "./errors.js";
import { markFailure } from "./outcome/responses.js";
import { loadEngine, optional, UNSET } from "./wasm.js";

/**
 * The milliseconds that a `Retry-After` value asks for, or null if it is absent or unreadable.
 * A date is measured from `date`, the response's `Date` header, or else from `now`, in epoch milliseconds.
 */
export function parseRetryAfter(
  value: string | null | undefined,
  options: { now?: number; date?: string | null } = {},
): number | null {
  expectType("options", options, "object");
  const { now = Date.now(), date } = options;
  if (!Number.isFinite(now)) throw invalid("now", now, "a number of milliseconds since the epoch");
  if (value === undefined || value === null) return null;
  loadEngine();
  return optional(engine.parseRetryAfter(String(value), now, date ? String(date) : undefined)) ?? null;
}

export interface HttpReply {
  status: number;
  headers: Record<string, string>;
  body: string;
}

/** The reply that tells a client of a tripline error, the same as the Envoy filter's; undefined for any other error. */
export function httpReply(error: unknown): HttpReply | undefined {
  const ours = findResilienceError(error);
  if (ours === undefined) return undefined;
  // The interceptor names its policies by their origins, which are no business of a client's.
  const reply = replyFor(ours.policy.includes("://") ? { ...ours, policy: "upstream" } : ours);
  markFailure(reply, ours);
  return reply;
}

/** @internal */
export function replyFor({
  policy,
  code,
  attempts,
  retryAfterMs = UNSET,
  mayHaveExecuted,
}: FailureDetails): HttpReply {
  loadEngine();
  return engine.reply(policy, code, attempts, retryAfterMs, mayHaveExecuted);
}
