// Finds the facts in what an attempt returned or threw, and reports them. What they mean is the engine's to say.

import * as engine from "../generated/engine.js";
import { expectType, optionalMillis } from "./arguments.js";
import type { Attempt } from "./attempt.js";
import { drain, isWorthDraining } from "./drain.js";
import { findInCauses, findResilienceError, invalid } from "./errors.js";
import type { Classification, HeadersLike } from "./types.js";
import { flag, UNSET } from "./wasm.js";

/** In the order of the engine's indexes. */
const VERDICTS = ["success", "failure", "ignored"];

interface ResponseLike {
  status?: unknown;
  statusCode?: unknown;
  headers?: HeadersLike;
}

interface RequestLike {
  method?: unknown;
  headers?: HeadersLike;
  redirectUrls?: unknown[];
  _isRedirect?: boolean;
  _redirectable?: RequestLike;
}

/** The places where axios, got, ky and the API SDKs keep the response and the request. */
interface ClientError extends ResponseLike {
  name?: unknown;
  code?: unknown;
  response?: ResponseLike;
  $response?: ResponseLike;
  config?: RequestLike;
  options?: RequestLike;
  request?: RequestLike;
}

/** By shape, because every fetch implementation and realm has its own class. */
export function isResponse(value: unknown): value is Response {
  const response = value as Response | null;
  if (typeof response !== "object") return false;
  try {
    return typeof response?.status === "number" && typeof response.headers?.get === "function";
  } catch {
    // A value with a getter that throws, such as a lazy record, is still the caller's to have.
    return false;
  }
}

/** The value of the header with this lower-case name. */
export function headerOf(headers: HeadersLike | undefined, name: string): string | undefined {
  if (typeof headers !== "object" || headers === null) return undefined;
  const value =
    typeof headers.get === "function"
      ? headers.get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  return value === undefined || value === null ? undefined : String(value);
}

/** Frees the connection of a response that nobody will read. It never waits, because a cancellation can hang. */
export function discard(result: unknown): void {
  try {
    const response = isResponse(result) ? result : (result as ClientError | undefined)?.response;
    if (!isResponse(response)) return;
    const { body, url, headers } = response;
    (url && body?.getReader && isWorthDraining(headers) ? drain(body) : body?.cancel?.())?.catch(() => {});
    // axios keeps a streamed body here.
    (response as { data?: { destroy?(): void } }).data?.destroy?.();
  } catch {
    // Whatever this is, it holds no body of ours to free.
  }
}

function statusOf(response: ResponseLike | undefined): number {
  const status = typeof response?.status === "number" ? response.status : response?.statusCode;
  return typeof status === "number" && status >= 100 && status < 1000 ? status : 0;
}

export function reportResponse(policy: number, response: ResponseLike | undefined): void {
  const status = statusOf(response);
  if (status === 0) {
    engine.reportResponse(policy, 0, undefined, 0);
    return;
  }
  const get = (name: string): string | undefined => {
    try {
      return headerOf(response?.headers, name);
    } catch {
      // An exception must not unwind through the engine. A header that cannot be read is absent.
      return undefined;
    }
  };
  engine.reportResponse(policy, status, { get }, Date.now());
}

export function reportError(policy: number, thrown: unknown, attempt: Attempt): void {
  const nested = findResilienceError(thrown);
  if (nested !== undefined) {
    reportResponse(policy, undefined);
    const { code, attempts, retryAfterMs = UNSET, mayHaveExecuted } = nested;
    engine.reportNested(String(code), attempts, retryAfterMs, mayHaveExecuted);
    return;
  }
  const error = Object(thrown) as ClientError;
  // An error in reading the body of a good response does not stand for that response.
  const held = statusOf(attempt.response) >= 300 ? attempt.response : undefined;
  const response = [held, error.response, error.$response, error].find(statusOf);
  const request = [error.config, error.options, error.request].find((it) => typeof it?.method === "string");
  const code = findInCauses(error, ({ code }: ClientError) => (typeof code === "string" ? code : undefined));
  // A subclass that sets no name of its own is still known by its class.
  const name = String((error.name === "Error" ? error.constructor?.name : error.name) ?? "");
  const mayBeRedirected = attempt.mayBeRedirected ?? hidesRedirect(error);
  const key = headerOf(request?.headers, "idempotency-key") ?? "";

  reportResponse(policy, response);
  engine.reportError(name, code ?? "", mayBeRedirected, request?.method as string | undefined, key);
}

/** axios and got show their redirects. fetch, which wraps the socket's error as a cause, does not. */
function hidesRedirect({ code, request }: ClientError): boolean {
  const isRedirect = (request?._redirectable ?? request)?._isRedirect === true;
  return typeof code !== "string" || isRedirect || (request?.redirectUrls?.length ?? 0) > 0;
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
