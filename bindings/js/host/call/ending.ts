// What the caller gets when a call ends.

import type { BodyWatch } from "../body/watch.js";
import { ResilienceError } from "../errors.js";
import type { EventSource } from "../events.js";
import type { Handle } from "../handle.js";
import { markFailure } from "../outcome/responses.js";
import type { Result } from "../outcome/result.js";
import type { Attempt, Work } from "./attempt.js";
import { type Failure, runFallback } from "./failure.js";
import type { CheckedOptions } from "./options.js";
import { unlessAborted } from "./signals.js";

/** An attempt that has ended, with what it gave. */
export interface Ended {
  readonly attempt: Attempt;
  readonly result: Result;
}

export interface FailedCall extends EventSource {
  readonly handle: Handle;
  readonly work: Work;
  readonly options: CheckedOptions;
}

/** What `resultOfFailure` gives if the caller is to get the call's error. */
export const REJECTED = Symbol("the call is rejected");

/** The value of the attempt that ends a call. With a `watch`, its body is watched from now on. */
export function servedValue({ attempt, result }: Ended, work: Work, watch: BodyWatch | undefined): unknown {
  return watch === undefined ? attempt.handOver(result.value, work) : watch.start();
}

/** The last attempt's response, for the error and the fallback. A stream goes to neither, and is stopped. */
function responseOf({ attempt, result }: Ended, watch: BodyWatch | undefined): Response | undefined {
  if (result.response !== undefined) return (watch?.start() as Response | undefined) ?? result.response;
  watch?.left();
  if (attempt.body !== undefined) attempt.drop(false, undefined);
  return undefined;
}

/** Gives a failed call's last value, or a promise for that of its fallback. The fallback's events go to `reporter`. */
export function resultOfFailure(
  call: FailedCall,
  reporter: Handle,
  failure: Failure,
  ended: Ended | undefined,
  watch: BodyWatch | undefined,
): unknown {
  const { work, options, error } = call;
  const { fallback, signal } = options;
  if (fallback === undefined && failure.keepsResult && ended?.result.threw === false) {
    const value = servedValue(ended, work, watch);
    const { response } = ended.result;
    if (response && failure.ranOutOfRetries) markFailure(watch ? (value as object) : response, failure);
    return value;
  }
  const response = ended && responseOf(ended, watch);
  if (watch && response && error instanceof ResilienceError) error.response = response;
  if (fallback !== undefined) {
    const running = runFallback(reporter, fallback, failure, call, response);
    return signal ? unlessAborted(running, signal) : running;
  }
  if (failure.injectedStatus === 0 || typeof work === "function" || work.injected === undefined)
    return REJECTED;
  return Promise.resolve().then(() => work.injected?.(failure.injectedStatus));
}
