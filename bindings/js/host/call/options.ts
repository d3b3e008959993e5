// Checks the options of a call, and copies them: the caller may change its object while the call runs.

import { PRIORITIES } from "../../generated/constants.js";
import * as engine from "../../generated/engine.js";
import { expectCount, expectType, MAX_COUNT, optionalDuration, refuseUnknown } from "../arguments.js";
import { invalid } from "../errors.js";
import type { Handle } from "../handle.js";
import type { CallOptions, Classifier, FetchOptions, Priority, RequestFacts } from "../types.js";
import { flag, UNSET } from "../wasm.js";

export const CALL_OPTIONS = [
  "signal",
  "fallback",
  "idempotent",
  "totalDuration",
  "deadline",
  "permits",
  "cost",
  "priority",
  "classify",
  "context",
] as const satisfies (keyof CallOptions)[];

const NORMAL = PRIORITIES.indexOf("normal");

/** The numbers are as the engine takes them. */
export interface CheckedOptions {
  readonly signal: AbortSignal | undefined;
  readonly fallback: ((error: unknown) => unknown) | undefined;
  readonly classify: Classifier<never> | undefined;
  readonly context: unknown;
  readonly idempotent: boolean | undefined;
  readonly totalDuration: number;
  /** The time until the caller's deadline. */
  readonly timeLeft: number;
  readonly permits: number;
  readonly cost: number;
  readonly priority: number;
}

export function checkedPermits(permits: unknown): number {
  return permits === undefined ? 1 : expectCount("permits", permits);
}

/** An estimate need not be whole, and is rounded up. */
export function checkedCost(name: string, cost: unknown): number {
  if (typeof cost !== "number" || !(cost >= 0)) throw invalid(name, cost, "a number from 0");
  return Math.min(Math.ceil(cost), MAX_COUNT);
}

export function checkedPriority(priority: Priority | undefined): number {
  if (priority === undefined) return NORMAL;
  const index = PRIORITIES.indexOf(priority);
  if (index < 0) throw invalid("priority", priority, "one of high, normal, low");
  return index;
}

function timeUntil(deadline: unknown): number {
  if (deadline === undefined) return UNSET;
  const at = typeof Object(deadline).getTime === "function" ? (deadline as Date).getTime() : deadline;
  if (typeof at !== "number" || Number.isNaN(at)) {
    throw invalid("deadline", deadline, "a Date or a number of milliseconds since the epoch");
  }
  return at === Number.POSITIVE_INFINITY ? UNSET : Math.max(at - Date.now(), 0);
}

/** Reads the call options out of an object that may hold others too. */
function readKnownOptions(
  options: CallOptions<never, unknown>,
  signal: CallOptions["signal"],
  priority: Priority | undefined,
): CheckedOptions {
  const { fallback, classify, context, idempotent, cost } = options;
  if ("aborted" in options) throw new TypeError("a signal is passed inside the options, as { signal }");
  if (signal !== undefined && signal !== null && typeof signal.addEventListener !== "function") {
    throw invalid("signal", signal, "an AbortSignal");
  }
  expectType("fallback", fallback, "function");
  expectType("classify", classify, "function");
  expectType("idempotent", idempotent, "boolean");
  return {
    signal: signal ?? undefined,
    fallback,
    classify,
    context,
    idempotent,
    totalDuration: optionalDuration("totalDuration", options.totalDuration),
    timeLeft: timeUntil(options.deadline),
    permits: checkedPermits(options.permits),
    cost: cost === undefined ? 1 : checkedCost("cost", cost),
    priority: checkedPriority(priority),
  };
}

export function readCallOptions(options: CallOptions<never, unknown> | undefined): CheckedOptions {
  return options === undefined ? NO_OPTIONS : readGivenOptions(options);
}

function readGivenOptions(options: CallOptions<never, unknown>): CheckedOptions {
  expectType("options", options, "object");
  const checked = readKnownOptions(options, options.signal, options.priority);
  refuseUnknown("call option", options, CALL_OPTIONS);
  return checked;
}

/** The other options are fetch's own, and differ from runtime to runtime. */
export function readFetchOptions(
  options: FetchOptions<unknown, unknown>,
  signal: CallOptions["signal"],
): CheckedOptions {
  expectType("read", options.read, "function");
  const priority = options.priority === "auto" ? undefined : options.priority;
  return readKnownOptions(options as CallOptions<never, unknown>, signal, priority);
}

export const NO_OPTIONS: CheckedOptions = readGivenOptions({});

/** How freely a call may be sent again, as the number that the engine takes. @internal */
export function resendOf(handle: Handle, idempotent: boolean | undefined, facts?: RequestFacts): number {
  if (idempotent === undefined && facts === undefined) return UNSET;
  const { method, idempotencyKey, isProxied = false, isReplayable = true } = facts ?? {};
  const isGet = method === "GET";
  const word = flag(idempotent);
  return engine.resend(
    handle.liveId(),
    isGet,
    isGet ? undefined : method,
    word,
    idempotencyKey,
    isProxied,
    isReplayable,
  );
}
