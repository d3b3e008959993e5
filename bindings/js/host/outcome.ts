// Reports the facts of what an attempt returned or threw. What they mean is the engine's to say.

import * as engine from "../generated/engine.js";
import { expectType, optionalMillis } from "./arguments.js";
import type { Attempt } from "./attempt.js";
import { type FailureDetails, findResilienceError, invalid } from "./errors.js";
import { seesFetch } from "./outcome/channels.js";
import {
  type Ended,
  endedBy,
  hadEffectSince,
  requestsBehind,
  requestsCutOff,
  type SeenRequest,
} from "./outcome/request-log.js";
import { headerOf, markedFailure, type ResponseLike, statusOf } from "./outcome/responses.js";
import {
  type ClientError,
  chainOf,
  factsOf,
  isNotFromFetch,
  responseBehind,
  shownRequest,
  showsRedirect,
} from "./outcome/thrown.js";
import type { Classification, HeadersLike } from "./types.js";
import { flag, UNSET } from "./wasm.js";

export { discard, headerOf, isResponse, markFailure } from "./outcome/responses.js";

/** In the order of the engine's indexes. */
const VERDICTS = ["success", "failure", "ignored"];

function headerSource(
  headers: HeadersLike | undefined,
): { get(name: string): string | undefined } | undefined {
  if (headers === undefined) return undefined;
  return {
    get(name) {
      try {
        return headerOf(headers, name);
      } catch {
        // An exception must not unwind through the engine. A header that cannot be read is absent.
        return undefined;
      }
    },
  };
}

/** Starts a report with a response, or with a plain value if there is none. */
export function reportResponse(policy: number, response: ResponseLike | undefined): void {
  const status = statusOf(response);
  const nested = markedFailure(response);
  if (nested !== undefined) reportNested(policy, nested);
  else if (status === 0) engine.reportResponse(policy, 0, undefined, 0);
  else engine.reportResponse(policy, status, headerSource(response?.headers), Date.now());
}

function reportNested(policy: number, nested: FailureDetails): void {
  const { code, attempts, retryAfterMs = UNSET, mayHaveExecuted } = nested;
  engine.reportResponse(policy, 0, undefined, 0);
  engine.reportNested(String(code), attempts, retryAfterMs, mayHaveExecuted);
}

function reportRequests(policy: number, requests: SeenRequest[]): void {
  for (const { method, idempotencyKey = "", userAgent = "", hasStreamedBody } of requests) {
    engine.reportRequest(policy, method, idempotencyKey, userAgent, hasStreamedBody);
  }
}

/** An HTTP host knows its own request. Only a function's must be looked for. */
function isFunction(attempt: Attempt): boolean {
  return attempt.mayBeRedirected === undefined && attempt.response === undefined;
}

/** The requests that may be behind an attempt's result: those of the log, and the one that its client shows. */
function findRequests(
  attempt: Attempt,
  response: ResponseLike | undefined,
  chain: ClientError[],
  code: unknown,
): { logged: Ended[]; all: SeenRequest[] } {
  const objects = [response, response?.headers, response?.req, response?.request, ...chain];
  const url = typeof response?.url === "string" ? response.url : undefined;
  const { requests, isCertain } = requestsBehind(
    { objects, url, status: statusOf(response), code },
    attempt.mark,
  );
  const shown = shownRequest([...chain, response]);
  const guessed = shown === undefined || isCertain ? requests : [];
  return { logged: requests, all: shown === undefined ? guessed : [shown, ...guessed] };
}

export function reportValue(policy: number, response: ResponseLike | undefined, attempt: Attempt): void {
  const needsRequests = statusOf(response) >= 400 && isFunction(attempt);
  const requests = needsRequests ? findRequests(attempt, response, [], undefined).all : [];
  reportResponse(policy, response);
  reportRequests(policy, requests);
}

/** Whether a function may have sent a request before the one whose connection failed. */
function mayHaveSentBefore(attempt: Attempt, chain: ClientError[]): boolean {
  // The log does not see the fetch of other runtimes, which hides its redirects.
  const isWatched = seesFetch || chain.some(isNotFromFetch);
  return !isWatched || hadEffectSince(attempt.mark) || chain.some(showsRedirect);
}

/** fetch rejects with the reason that its signal was given, which can be any value. A real error has a code. */
function isAbortReason(thrown: unknown, logged: Ended[]): boolean {
  if (typeof thrown === "string") return logged.some(({ code }) => code === thrown);
  return endedBy(thrown).some(({ isUndicis }) => isUndicis) && (thrown as ClientError).code === undefined;
}

export function reportError(policy: number, thrown: unknown, attempt: Attempt): void {
  const chain = chainOf(thrown);
  // An error in reading the body of a good response does not stand for that response.
  const response: ResponseLike | undefined =
    statusOf(attempt.response) >= 300 ? attempt.response : responseBehind(chain);
  const code = chain.length === 0 ? thrown : chain.find((error) => typeof error.code === "string")?.code;
  const found = isFunction(attempt) ? findRequests(attempt, response, chain, code) : undefined;
  const nested = findResilienceError(thrown) ?? markedFailure(response);
  if (nested !== undefined) {
    reportNested(policy, nested);
  } else {
    const isReason = isAbortReason(thrown, found?.logged ?? []);
    const facts = factsOf(isReason ? [...chain, { name: "AbortError" }] : chain);
    const { headers, responseHeaders, metadata } = response ?? chain.find((error) => error.metadata) ?? {};
    engine.reportError(
      policy,
      facts,
      statusOf(response),
      headerSource(headers ?? responseHeaders ?? metadata),
      Date.now(),
      attempt.mayBeRedirected ?? mayHaveSentBefore(attempt, chain),
      attempt.mayBeRedirected !== undefined && attempt.response === undefined,
    );
  }
  reportRequests(policy, found?.all ?? []);
}

/**
 * Reports the requests of a function whose attempt has just timed out, and says whether it found any. Its own
 * error would show them too late, if it ever came.
 */
export function reportAborted(policy: number, attempt: Attempt): boolean {
  if (!isFunction(attempt)) return false;
  const requests = requestsCutOff(attempt.mark, attempt.usedSignal === true && attempt.signal.aborted);
  if (requests.length === 0) return false;
  engine.reportError(policy, [], 0, undefined, 0, true, true);
  reportRequests(policy, requests);
  return true;
}

/** Checks what a classifier said. The function that it gives adds that to the report. */
export function checkedVerdict(classification: Classification): () => void {
  expectType("a classifier's result", classification, "object");
  if ("then" in classification) throw new TypeError("a classifier must answer at once, but gave a promise");
  const { outcome, retry, retryAfterMs } = classification;
  const verdict = outcome === undefined ? UNSET : VERDICTS.indexOf(outcome);
  if (outcome !== undefined && verdict < 0)
    throw invalid("outcome", outcome, '"success", "failure" or "ignored"');
  expectType("retry", retry, "boolean");
  const wait = optionalMillis("retryAfterMs", retryAfterMs);
  return () => engine.reportVerdict(verdict, flag(retry), wait);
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
