// What users pass to a policy, and what they get back.

import type { PRIORITIES } from "../generated/constants.js";
import type { Duration, State } from "./settings.js";
import type { Clock } from "./time/clock.js";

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
  /** Aborted if the attempt times out, loses to a hedge or is dropped for a retry, and whenever the caller cancels. */
  readonly signal: AbortSignal;
  /** From 1. */
  readonly attempt: number;
  /** The time until its timeout or the deadline ends this attempt; `Infinity` if there is neither. */
  readonly remainingMs: number;
  /** Random, and the same in every attempt of the call. */
  readonly idempotencyKey: string;
  /** Corrects the attempt's `cost`, up or down. It may be called after the call has resolved. */
  readonly settle: (actual: number) => void;
}

export type Priority = (typeof PRIORITIES)[number];

/** What a call takes from the policy's limits. */
export interface Demand {
  /** How many of the rate limiter's permits each attempt takes. @default 1 */
  permits?: number;
  /** What each attempt is expected to take from the cost limiter, such as tokens or bytes. @default 1 */
  cost?: number;
  /** Waiters are served in this order, and `"low"` never takes the last fifth of a limit. @default "normal" */
  priority?: Priority;
}

export interface CallOptions<Value = unknown, Fallback = never> extends Demand {
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal | null;
  /** Runs on a refusal, a timeout or a failure, and may throw. */
  fallback?: (error: unknown) => Fallback | PromiseLike<Fallback>;
  /** `true` allows a retry or a hedge whatever the method; `false` allows one only if nothing was sent. */
  idempotent?: boolean;
  /** The time for the whole call, in place of the policy's. */
  totalDuration?: Duration;
  /** A `Date` or epoch milliseconds. The earlier of it and the total duration counts. */
  deadline?: Date | number;
  /** It is asked before the policy's classifier. */
  classify?: Classifier<Value>;
  /** Is passed to the events of this call. */
  context?: unknown;
}

export interface FetchOptions<Value = Response, Fallback = never>
  extends Omit<RequestInit, "priority">,
    Omit<CallOptions<Value, Fallback>, "priority"> {
  /** The call's priority, which fetch is given too. Its own `"auto"` is `"normal"`. */
  priority?: Priority | "auto";
  /** Reads the body inside the attempt, so that the timeout and the retries cover it too. */
  read?: (response: Response) => Value | PromiseLike<Value>;
}

/** What `failover.fetch` takes for a target. The headers, such as a key, are sent to that target alone. */
export type FetchTarget = string | URL | { url: string | URL; headers?: RequestInit["headers"] };

/** `SERVICE_UNAVAILABLE` is the refusal of a policy that drains. */
export type RefusalCode = "CIRCUIT_BREAKER_OPEN" | "BULKHEAD_FULL" | "RATE_LIMITED" | "SERVICE_UNAVAILABLE";

export interface AcquireOptions extends Demand {
  /** Lets the rate limiter book a later turn. Wait the permit's `waitMs` before the call. */
  reserve?: boolean;
  /** With `false`, `record` allows no retry. */
  idempotent?: boolean;
  /** The permit of the attempt before, for which `record` gave a `retryInMs`. The call keeps its other options. */
  retryOf?: Permit;
}

export interface Decision {
  /** The wait before `acquire({ retryOf })`, or null if the call is over. */
  retryInMs: number | null;
}

/** Something in the settings or the config that is unknown, cannot be honoured, or is probably a mistake. */
export interface Notice {
  path: string;
  message: string;
}

export type Permit =
  | { readonly permitted: true; readonly waitMs: number }
  | { readonly permitted: false; readonly code: RefusalCode; readonly retryAfterMs?: number };

/** A `Headers`, or a plain object with names in any case. */
export type HeadersLike = { get(name: string): unknown } | Record<string, unknown>;

export interface Snapshot {
  state: State;
  /** Why a self-tuning policy is turning calls away, while it is. */
  reason?: string;
  /** A percentage, or -1 while there are too few calls. */
  failureRate: number;
  slowCallRate: number;
  bufferedCalls: number;
  failedCalls: number;
  slowCalls: number;
  slowFailedCalls: number;
  notPermittedCalls: number;
  /** The rate limiter's permits that are left; negative if calls wait for more, or have reserved them. */
  availablePermissions?: number;
  /** The same for the cost limiter. */
  availableCost?: number;
  availableConcurrentCalls?: number;
  maxAllowedConcurrentCalls?: number;
  /** The slots in use; without a bulkhead, the calls in flight. */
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
