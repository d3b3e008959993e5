// What users pass to a policy, and what they get back.

import type { Clock } from "./clock.js";
import type { Duration, State } from "./settings.js";

/** Anything shaped like `console` or pino. */
export interface Logger {
  info(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

export type Verdict = "success" | "failure" | "ignored";

/** What a classifier says of an attempt. What it leaves out follows the settings. */
export interface Classification {
  outcome?: Verdict;
  /** A retry still needs an attempt left, time left, and a call that may be sent again. */
  retry?: boolean;
  retryAfterMs?: number;
}

/** It is given either the error or the value of an attempt. */
export type Classifier<Value = unknown> = (result: {
  error?: unknown;
  value?: Value;
}) => Classification | undefined | false;

export interface PolicyOptions {
  /** A `ManualClock` in tests. */
  clock?: Clock;
  /** Makes jitter repeatable. */
  seed?: number;
  classify?: Classifier;
  /** Is told of state changes, retries, timeouts and giving up. */
  logger?: Logger;
}

export interface AttemptContext {
  /** Aborted if the attempt times out, loses to a hedge, or the caller cancels. Never aborted on success. */
  readonly signal: AbortSignal;
  /** From 1. */
  readonly attempt: number;
  /** The time until its timeout or the deadline ends this attempt; `Infinity` if there is neither. */
  readonly remainingMs: number;
}

export interface CallOptions<Value = unknown, Fallback = never> {
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | null;
  /** Runs on a refusal, a timeout or a failure, and may throw. */
  fallback?: (error: unknown) => Fallback | PromiseLike<Fallback>;
  /** `true` allows a retry or a hedge whatever the method; `false` allows one only if nothing was sent. */
  idempotent?: boolean;
  /** A deadline for this call, in place of the policy's. */
  totalDuration?: Duration;
  /** In place of the policy's classifier. */
  classify?: Classifier<Value>;
  /** Is passed to the events of this call. */
  context?: unknown;
}

export interface FetchOptions<Value = Response, Fallback = never>
  extends RequestInit,
    CallOptions<Value, Fallback> {
  /** Reads the body inside the attempt, so that the timeout, the bulkhead and the retries cover it too. */
  read?: (response: Response) => Value | PromiseLike<Value>;
}

export type RefusalCode = "CIRCUIT_BREAKER_OPEN" | "BULKHEAD_FULL" | "RATE_LIMITED";

export type Permit =
  | { readonly permitted: true; readonly waitMs: number }
  | { readonly permitted: false; readonly code: RefusalCode; readonly retryAfterMs?: number };

/** A `Headers`, or a plain object with names in any case. */
export type HeadersLike = { get(name: string): unknown } | Record<string, unknown>;

export interface Snapshot {
  state: State;
  /** A percentage, or -1 while there are too few calls. */
  failureRate: number;
  slowCallRate: number;
  bufferedCalls: number;
  failedCalls: number;
  slowCalls: number;
  slowFailedCalls: number;
  notPermittedCalls: number;
  /** The rate limiter's permits left in this period; negative if later periods are booked. */
  availablePermissions?: number;
  availableConcurrentCalls?: number;
  maxAllowedConcurrentCalls?: number;
  concurrentCalls: number;
  queuedCalls: number;
}

/** What a host knows about an HTTP request before it is sent. @internal */
export interface RequestFacts {
  method: string;
  idempotencyKey: string | undefined;
  isProxied: boolean;
  isReplayable: boolean;
}
