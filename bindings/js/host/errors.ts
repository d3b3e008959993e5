// The errors that tripline throws, and how to recognise them.

import { ERROR_CODES } from "../generated/constants.js";

export { ERROR_CODES };
export type ErrorCode = (typeof ERROR_CODES)[number];

/** Two copies of the package have two classes, but one registered symbol. */
const BRAND = Symbol.for("tripline.error");
const MAX_CAUSES = 5;

function isBranded(value: unknown): boolean {
  return (value as Record<symbol, unknown> | null | undefined)?.[BRAND] === true;
}

export interface FailureDetails {
  code: ErrorCode;
  policy: string;
  key?: string;
  attempts: number;
  retryAfterMs?: number;
  mayHaveExecuted: boolean;
  causes?: readonly TargetCause[];
}

/** Why one target of a fail-over did not serve a call. The code of a response or an error of its own is `UNKNOWN`. */
export interface TargetCause {
  targetName: string;
  code: ErrorCode;
  retryAfterMs?: number;
}

/** A call was refused, timed out, or ran out of retries. `cause` is the last real error, if there was one. */
export class ResilienceError extends Error implements FailureDetails {
  declare readonly code: ErrorCode;
  /** The policy's name. */
  declare readonly policy: string;
  /** Its key, if it is one of a registry's keyed policies. */
  declare readonly key?: string;
  /** The attempts made. */
  declare readonly attempts: number;
  /** Where known, the first whole millisecond from now at which a call would be admitted. */
  declare readonly retryAfterMs?: number;
  /** Whether any attempt may have reached the upstream. */
  declare readonly mayHaveExecuted: boolean;
  /** From a fail-over: each target that refused or failed the call. */
  declare readonly causes?: readonly TargetCause[];
  /** The last attempt's response, if it is still held. */
  declare response?: Response;

  constructor(message: string, details: FailureDetails, options?: { cause?: unknown }) {
    super(message, options);
    this.code = details.code;
    this.policy = details.policy;
    if (details.key !== undefined) this.key = details.key;
    this.attempts = details.attempts;
    this.retryAfterMs = details.retryAfterMs;
    this.mayHaveExecuted = details.mayHaveExecuted;
    if (details.causes !== undefined) this.causes = details.causes;
  }

  static {
    Object.defineProperty(ResilienceError, Symbol.hasInstance, {
      value(this: unknown, value: unknown): boolean {
        return this === ResilienceError
          ? isBranded(value)
          : Function.prototype[Symbol.hasInstance].call(this, value);
      },
    });
    Object.defineProperties(ResilienceError.prototype, {
      name: { value: "ResilienceError", writable: true, configurable: true },
      [BRAND]: { value: true },
    });
  }
}

/** A setting or a config cannot be used. */
export class SettingsError extends Error {
  override name = "SettingsError";
  /** The dotted path of the key, such as `retry.maxAttempts`. */
  readonly path: string;

  constructor(message: string, path: string) {
    super(message);
    this.path = path;
  }
}

/** Runs an engine function that reads settings, and turns its complaint into a `SettingsError`. */
export function readingSettings<T>(prefix: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    const { message, path } = Object(error) as { message: string; path?: unknown };
    throw typeof path === "string" ? new SettingsError(prefix + message, path) : error;
  }
}

/** The error or its first cause that is tripline's. Clients wrap what their transport threw. */
export function findResilienceError(error: unknown): ResilienceError | undefined {
  let link = error;
  for (let depth = 0; depth < MAX_CAUSES && typeof link === "object" && link !== null; depth++) {
    if (isBranded(link)) return link as ResilienceError;
    link = (link as Error).cause;
  }
  return undefined;
}

/** The code of a tripline error, even one that a client has wrapped as a cause; `"UNKNOWN"` for any other. */
export function errorCode(error: unknown): ErrorCode {
  const ours = findResilienceError(error);
  if (ours !== undefined) return ours.code;
  // openai and Anthropic replace a timeout of the `fetch` that they are given with this, and drop the cause.
  return Object(error).constructor?.name === "APIConnectionTimeoutError" ? "TIMEOUT" : "UNKNOWN";
}

/** The error for an argument of the wrong type. */
export function invalid(name: string, value: unknown, wanted: string): TypeError {
  const isShown = value === null || ["number", "boolean", "undefined"].includes(typeof value);
  const shown =
    typeof value === "string" ? JSON.stringify(value.slice(0, 100)) : isShown ? value : typeof value;
  return new TypeError(`${name} must be ${wanted}, but got ${shown}`);
}

/** A few words on an error, for the log. */
export function describe(error: unknown): string {
  try {
    const { name, message, cause } = Object(error) as Partial<Error>;
    if (typeof message !== "string")
      return error === undefined || Object(error) === error ? "" : String(error);
    const detail = (cause as Partial<Error> | undefined)?.message;
    return `${name === "Error" ? "" : `${name}: `}${message}${detail && detail !== message ? `: ${detail}` : ""}`;
  } catch {
    return "an error that cannot be read";
  }
}
