// Reports the facts of what an attempt returned or threw. What they mean is the engine's to say.

import * as engine from "../../generated/engine.js";
import { expectType, optionalMillis } from "../arguments.js";
import type { Attempt } from "../call/attempt.js";
import { type FailureDetails, findResilienceError, invalid } from "../errors.js";
import type { Classification, HeadersLike } from "../types.js";
import { flag, UNSET } from "../wasm.js";
import { realErrorOf, seesFetch } from "./channels.js";
import {
  describe,
  type Ended,
  endedBy,
  hadEffectSince,
  requestLog,
  requestsBehind,
  requestsCutOff,
  type SeenRequest,
  type Stopped,
  writesBehind,
} from "./request-log.js";
import { headerOf, markedFailure, type ResponseLike, statusOf } from "./responses.js";
import {
  type ClientError,
  chainOf,
  factsOf,
  headersBehind,
  isNotFromFetch,
  responseBehind,
  shownRequest,
  showsRedirect,
  speaksOfTimeout,
} from "./thrown.js";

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
  else engine.reportResponse(policy, status, headerSource(response?.headers));
}

function reportNested(policy: number, nested: FailureDetails): void {
  const { code, attempts, retryAfterMs = UNSET, mayHaveExecuted } = nested;
  engine.reportResponse(policy, 0, undefined);
  engine.reportNested(String(code), attempts, retryAfterMs, mayHaveExecuted);
}

function reportRequest(policy: number, request: SeenRequest): void {
  const { method, idempotencyKey = "", userAgent = "", hasStreamedBody } = request;
  engine.reportRequest(policy, method, idempotencyKey, userAgent, hasStreamedBody);
}

/** The attempt's own writes count too, even if they succeeded and the fault is a later step's. */
function reportRequests(
  policy: number,
  { ownWrites = [] }: Attempt,
  requests: SeenRequest[],
  followsAnswer: boolean,
): void {
  for (const request of [...requests, ...ownWrites.map(describe)]) reportRequest(policy, request);
  if (followsAnswer) engine.reportEarlierAnswer();
}

/** The requests that may be behind an attempt's result. */
interface Found {
  /** Those of the request log. */
  logged: Ended[];
  /** Those to report. The request that the client shows counts for more than a guess from the log. */
  reported: SeenRequest[];
}

const NOTHING_FOUND: Found = { logged: [], reported: [] };

function findRequests(
  attempt: Attempt,
  response: ResponseLike | undefined,
  thrown: unknown,
  chain: ClientError[],
): Found {
  if (!attempt.isFunction) return NOTHING_FOUND;
  const shown = shownRequest(chain, response);
  if (requestLog.mark === attempt.mark)
    return shown === undefined ? NOTHING_FOUND : { logged: [], reported: [shown] };
  const clues = {
    objects: [response, response?.headers, response?.req, response?.request, ...chain],
    url: typeof response?.url === "string" ? response.url : undefined,
    // An error that shows a good status is its body's.
    status: chain.length > 0 && statusOf(response) < 300 ? 0 : statusOf(response),
    code: chain.length === 0 ? thrown : chain.find((error) => typeof error.code === "string")?.code,
    isTimeout: chain.some(speaksOfTimeout),
  };
  const { requests, isCertain } = requestsBehind(clues, attempt.mark);
  if (shown !== undefined) return { logged: requests, reported: isCertain ? [shown, ...requests] : [shown] };
  return { logged: requests, reported: requests.length > 0 ? requests : writesBehind(clues, attempt.mark) };
}

/** Whether another request of the attempt was answered before the one that gave this result. */
function followsAnswer(attempt: Attempt, response: ResponseLike | undefined, { logged }: Found): boolean {
  const isFromRead = attempt.response !== undefined && attempt.response !== response;
  const wasRedirected =
    response?.redirected === true || logged.some(({ location }) => location !== undefined);
  return isFromRead || wasRedirected || attempt.ownWrites?.some(({ wasAccepted }) => wasAccepted) === true;
}

/** A value that `isSuccess` leads to no retry, so its request is not looked for. */
export function reportValue(
  policy: number,
  response: ResponseLike | undefined,
  attempt: Attempt,
  isSuccess: boolean,
): void {
  const found = isSuccess ? NOTHING_FOUND : findRequests(attempt, response, undefined, []);
  const follows = followsAnswer(attempt, response, found);
  reportResponse(policy, response);
  reportRequests(policy, attempt, found.reported, follows);
}

/** Whether a function may have sent a request before the one whose connection failed. */
function mayHaveSentBefore(attempt: Attempt, chain: ClientError[]): boolean {
  // The log does not see the fetch of other runtimes, which hides its redirects.
  const isWatched = seesFetch || chain.some(isNotFromFetch);
  return !isWatched || hadEffectSince(attempt.mark) || chain.some(showsRedirect);
}

/** fetch rejects with the reason that its signal was given, which can be any value. A real error has a code. */
function isAbortReason(thrown: unknown, chain: ClientError[], logged: Ended[]): boolean {
  // Octokit wraps the reason. A `TypeError` around one is fetch's own word for a network error.
  const isWrapped = chain[0]?.name === "HttpError" && chain[1]?.name !== "TypeError";
  const reason = isWrapped ? chain[0].cause : thrown;
  if (typeof reason === "string") return logged.some(({ code }) => code === reason);
  return endedBy(reason).some(({ isUndicis }) => isUndicis) && (reason as ClientError).code === undefined;
}

export function reportError(policy: number, thrown: unknown, attempt: Attempt): void {
  const chain = chainOf(thrown);
  // An error in reading the body of a good response does not stand for that response.
  const response: ResponseLike | undefined =
    statusOf(attempt.response) >= 300 ? attempt.response : responseBehind(chain);
  const found = findRequests(attempt, response, thrown, chain);
  const follows = followsAnswer(attempt, response, found);
  const nested = findResilienceError(thrown) ?? markedFailure(response);
  if (nested !== undefined) {
    reportNested(policy, nested);
  } else {
    // Any of these may run a getter that throws, so the engine is told nothing until all are read.
    const errors = chainOf(realErrorOf(thrown)).map(factsOf);
    if (isAbortReason(thrown, chain, found.logged)) errors.push(factsOf({ name: "AbortError" }));
    const status = statusOf(response);
    const headers = headerSource(headersBehind(response, chain));
    const mayHaveSent = attempt.mayBeRedirected ?? mayHaveSentBefore(attempt, chain);
    const isFromClient = attempt.mayBeRedirected !== undefined && attempt.response === undefined;
    for (const { name, classes, fields, code, message } of errors)
      engine.noteError(name, classes, fields, code, message);
    engine.reportError(policy, status, headers, mayHaveSent, isFromClient);
  }
  reportRequests(policy, attempt, found.reported, follows);
}

function stoppedOf({ wasAborted, usedSignal, hadAbortListener }: Attempt): Stopped {
  if (!wasAborted || !usedSignal) return "no";
  return hadAbortListener ? "yes" : "perhaps";
}

/**
 * Reports the requests of a function whose attempt has just timed out, and says whether it found any. Its own
 * error would show them too late, if it ever came.
 */
export function reportAborted(policy: number, attempt: Attempt): boolean {
  if (!attempt.isFunction) return false;
  const requests = requestsCutOff(attempt.mark, stoppedOf(attempt));
  if (requests.length === 0 && !attempt.ownWrites?.length) return false;
  engine.reportError(policy, 0, undefined, true, true);
  reportRequests(policy, attempt, requests, false);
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
