// Turns the engine's account of a failed call into an error, and runs the fallback.

import * as engine from "../../generated/engine.js";
import { ERROR_CODES, type FailureDetails, ResilienceError } from "../errors.js";
import type { EventSource } from "../events.js";
import type { Handle } from "../handle.js";
import { discard, isResponse } from "../outcome/responses.js";
import { optional } from "../wasm.js";

export interface Failure extends FailureDetails {
  message: string;
  /** Whether, without a fallback, the caller gets the last attempt's own result. */
  keepsResult: boolean;
  ranOutOfRetries: boolean;
  /** The status that `chaos` ended the call with, or 0. */
  injectedStatus: number;
}

/** Reads the failure that goes with the engine's last step. */
export function readFailure(handle: Handle): Failure {
  const key = engine.failureMessageKey();
  if (handle.lastMessage?.key !== key)
    handle.lastMessage = { key, text: engine.failureMessage(handle.label) };
  return {
    code: ERROR_CODES[engine.failureCode()],
    policy: handle.name,
    key: handle.key,
    attempts: engine.failureAttempts(),
    retryAfterMs: optional(engine.failureRetryAfter()),
    mayHaveExecuted: engine.failureMayHaveExecuted(),
    keepsResult: engine.failureKeepsResult(),
    ranOutOfRetries: engine.failureRanOutOfRetries(),
    injectedStatus: engine.failureInjectedStatus(),
    message: handle.lastMessage.text,
  };
}

export function toError(failure: Failure, cause?: unknown, response?: Response): ResilienceError {
  // A stack trace is most of a refusal's cost, and refusals come in floods.
  const limit = Error.stackTraceLimit;
  const skipsTrace = failure.attempts === 0 && Reflect.set(Error, "stackTraceLimit", 0);
  const error = new ResilienceError(failure.message, failure, cause === undefined ? undefined : { cause });
  if (skipsTrace) Error.stackTraceLimit = limit;
  if (response !== undefined) error.response = response;
  return error;
}

/** Stands for a failing response as the cause of an error, since its body may be gone by then. */
export function statusError(status: number): Error {
  return Object.assign(new Error(`HTTP ${status}`), { status });
}

/** The reason that an attempt's signal is aborted with. Its name is the one that `AbortSignal.timeout` uses. */
export function timeoutReason(): Error {
  return Object.assign(new Error("the attempt timed out"), {
    name: "TimeoutError",
    code: "TIMEOUT",
  });
}

/** Whether what a fallback returned or threw is, or has as a field, the error, its response or the body. */
function handsOn(given: unknown, error: unknown, response: Response): boolean {
  if (typeof given !== "object" || given === null || ArrayBuffer.isView(given)) return false;
  const fields = Object.getOwnPropertyNames(given).map(
    (key) => Object.getOwnPropertyDescriptor(given, key)?.value,
  );
  return [given, ...fields].some(
    (it) => it === error || it === response.body || (isResponse(it) && it.body === response.body),
  );
}

export async function runFallback(
  handle: Handle,
  fallback: (error: unknown) => unknown,
  failure: Failure,
  source: EventSource & { readonly handle: Handle },
  response: Response | undefined,
): Promise<unknown> {
  let succeeded = false;
  let given: unknown;
  engine.fallbackStarted(handle.id, ERROR_CODES.indexOf(failure.code));
  handle.attend(source);
  try {
    given = await fallback(source.error);
    succeeded = true;
    return given;
  } catch (error) {
    given = error;
    throw error;
  } finally {
    engine.fallbackEnded(handle.id, succeeded);
    source.handle.callEnded();
    if (response !== undefined && !handsOn(given, source.error, response)) discard(response);
  }
}
