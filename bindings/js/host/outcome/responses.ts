// Recognises the responses of HTTP clients by their shapes, and frees those that nobody will read.

import type { Readable } from "node:stream";
import { drain, drainReadable, isWorthDraining } from "../body/drain.js";
import type { FailureDetails } from "../errors.js";
import type { HeadersLike } from "../types.js";

/** The places where clients keep the facts of a response. */
export interface ResponseLike {
  status?: unknown;
  statusCode?: unknown;
  url?: unknown;
  redirected?: unknown;
  headers?: HeadersLike;
  /** The AI SDK's. */
  responseHeaders?: HeadersLike;
  /** gRPC's. */
  metadata?: HeadersLike;
  body?: unknown;
  /** axios keeps a streamed body here. */
  data?: unknown;
  /** node:http's own request, or one that has its method. */
  req?: unknown;
  request?: unknown;
  config?: unknown;
}

/** Registered, so that the subpaths and other copies of the package know it too. */
const FAILURE = Symbol.for("tripline.failure");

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

/** The value, if it is a client's response. A record that only has a `status` or a `statusCode` is not. */
export function responseIn(value: unknown): ResponseLike | undefined {
  if (typeof value !== "object" || value === null) return undefined;
  const response = value as ResponseLike;
  try {
    if (typeof response.status !== "number" && typeof response.statusCode !== "number") return undefined;
    const { headers } = response;
    if (typeof headers !== "object" || headers === null) return undefined;
    const isClients =
      typeof headers.get === "function" || ["trailers", "req", "config", FAILURE].some((key) => key in value);
    return isClients ? response : undefined;
  } catch {
    return undefined;
  }
}

/** Gives 0 if there is none. */
export function statusOf(response: ResponseLike | undefined): number {
  const status = typeof response?.status === "number" ? response.status : response?.statusCode;
  return typeof status === "number" && status >= 100 && status < 1000 ? status : 0;
}

/** The value of the header with this lower-case name. */
export function headerOf(headers: HeadersLike | undefined, name: string): string | undefined {
  if (typeof headers !== "object" || headers === null) return undefined;
  const value =
    typeof headers.get === "function"
      ? headers.get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  // grpc-js gives an empty list for a name that it lacks.
  const isAbsent = value === undefined || value === null || (Array.isArray(value) && value.length === 0);
  return isAbsent ? undefined : String(value);
}

/** Marks a response as the end of a policy's call, so that a policy around that one sees a nested failure. */
export function markFailure(
  response: object,
  { code, policy, attempts, retryAfterMs, mayHaveExecuted }: FailureDetails,
): void {
  const value = { code, policy, attempts, retryAfterMs, mayHaveExecuted };
  Reflect.defineProperty(response, FAILURE, { value, configurable: true });
}

export function markedFailure(response: unknown): FailureDetails | undefined {
  return (response as Record<symbol, FailureDetails> | null | undefined)?.[FAILURE];
}

export function isReadable(value: unknown): value is Readable {
  return typeof Object(value).pipe === "function";
}

/**
 * Frees the connection of a response that nobody will read, be it inside an error. A promise that it gives
 * resolves once a small body has been let end, and never rejects.
 */
export function discard(result: unknown): Promise<void> | undefined {
  try {
    const response = responseIn(result) ?? responseIn(Object(result).response);
    if (response === undefined) return undefined;
    const isSmall = isWorthDraining({ get: (name) => headerOf(response.headers, name) ?? null });
    // node-fetch prints a warning if its `data` is read.
    const data = "config" in response ? response.data : undefined;
    const stream = [data, response.body, response].find(isReadable);
    if (stream !== undefined) return drainReadable(stream, isSmall);
    const body = (Object(data).getReader ? data : response.body) as ReadableStream | undefined;
    if (response.url && body?.getReader && isSmall) return drain(body).catch(() => {});
    // Nobody waits for this, because a cancellation can hang.
    body?.cancel?.()?.catch(() => {});
  } catch {
    // Whatever this is, it holds no body of ours to free.
  }
  return undefined;
}
