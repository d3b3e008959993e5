// Finds the facts in an error. This file knows where each client keeps them; the engine's table knows what they mean.

import type { HeadersLike } from "../types.js";
import type { SeenRequest } from "./request-log.js";
import { headerOf, isReadable, type ResponseLike, statusOf } from "./responses.js";

const MAX_CAUSES = 6;
const MAX_FIELDS = 32;
const MAX_MESSAGE_LENGTH = 300;

interface RequestLike {
  method?: unknown;
  headers?: HeadersLike;
  /** superagent's. */
  header?: HeadersLike;
  body?: unknown;
  data?: unknown;
  redirectUrls?: unknown[];
  _isRedirect?: boolean;
  _redirectable?: RequestLike;
}

export interface ClientError extends ResponseLike {
  name?: unknown;
  message?: unknown;
  code?: unknown;
  type?: unknown;
  response?: ResponseLike;
  config?: RequestLike;
  options?: RequestLike;
  request?: RequestLike;
  cause?: unknown;
  /** An `AggregateError`'s, one for each address that was tried. */
  errors?: unknown[];
  /** The AWS SDK's. */
  $response?: ResponseLike;
  /** Stripe's cause. */
  detail?: unknown;
  /** The AI SDK's cause. */
  lastError?: unknown;
  /** Prisma's cause, and the SQLSTATE inside that. */
  meta?: { driverAdapterError?: unknown };
  originalCode?: unknown;
}

function causeOf(error: ClientError): unknown {
  const firstAddress = error.code === undefined ? undefined : error.errors?.[0];
  return error.cause ?? error.detail ?? error.lastError ?? error.meta?.driverAdapterError ?? firstAddress;
}

/** The error and its causes, outermost first. */
export function chainOf(thrown: unknown): ClientError[] {
  const chain: ClientError[] = [];
  for (let link = thrown; typeof link === "object" && link !== null; link = causeOf(link)) {
    if (chain.push(link) === MAX_CAUSES) break;
  }
  return chain;
}

function classesOf(error: object): string[] {
  const classes: string[] = [];
  let prototype = Object.getPrototypeOf(error);
  for (; prototype !== null && classes.length < MAX_CAUSES; prototype = Object.getPrototypeOf(prototype)) {
    const name = prototype.constructor?.name;
    if (name === "Error" || name === "Object") break;
    if (typeof name === "string") classes.push(name);
  }
  return classes;
}

function textOf(value: unknown): string {
  return typeof value === "string" || typeof value === "number"
    ? String(value).slice(0, MAX_MESSAGE_LENGTH)
    : "";
}

/** What the engine's table knows an error by. The lists are separated by spaces. */
export interface ErrorFacts {
  name: string;
  classes: string;
  fields: string;
  code: string;
  message: string;
}

export function factsOf(error: ClientError): ErrorFacts {
  const classes = classesOf(error);
  return {
    // A subclass that sets no name of its own is still known by its class.
    name: error.name === "Error" ? (classes[0] ?? "Error") : textOf(error.name),
    classes: classes.join(" "),
    fields: Object.keys(error).slice(0, MAX_FIELDS).join(" "),
    code: textOf(error.originalCode ?? error.code ?? error.type),
    message: textOf(error.message),
  };
}

/** Octokit gives the status 500 to an error that had no response. */
function hasMadeUpStatus({ name, status, request, response }: ClientError): boolean {
  return (
    status === 500 && response === undefined && (name === "AbortError" || (name === "HttpError" && !!request))
  );
}

/** The response that an error stands for. An error that only wraps a client's stands for the same. */
export function responseBehind(chain: ClientError[]): ResponseLike | undefined {
  for (const error of chain) {
    if (statusOf(error.response)) return error.response;
    if (statusOf(error.$response)) return error.$response;
    if (statusOf(error) && !hasMadeUpStatus(error)) return error;
  }
  return undefined;
}

/** The headers of the response behind an error, or the metadata of a gRPC status. */
export function headersBehind(
  response: ResponseLike | undefined,
  chain: ClientError[],
): HeadersLike | undefined {
  const holder = response ?? chain.find((error) => error.metadata);
  return holder?.headers ?? holder?.responseHeaders ?? holder?.metadata;
}

function isStream(body: unknown): boolean {
  return (
    isReadable(body) ||
    [Symbol.asyncIterator, "getReader"].some((key) => key in Object(body)) ||
    (Symbol.iterator in Object(body) && "next" in Object(body))
  );
}

function ifRequest(place: RequestLike | undefined): RequestLike | undefined {
  return typeof place?.method === "string" ? place : undefined;
}

function requestIn({ config, options, request }: ClientError): RequestLike | undefined {
  // ky's options lack the headers that its `Request` has.
  if (request && !config && "clone" in Object(request)) return ifRequest(request);
  return ifRequest(config) ?? ifRequest(options) ?? ifRequest(request);
}

/** The request that axios, got, ky, gaxios or Octokit keeps in its errors and responses. */
export function shownRequest(
  chain: ClientError[],
  response: ResponseLike | undefined,
): SeenRequest | undefined {
  let request: RequestLike | undefined;
  for (const error of chain) request ??= requestIn(error);
  if (response !== undefined) request ??= requestIn(response as ClientError);
  if (request === undefined) return undefined;
  const headers = request.headers ?? request.header;
  return {
    method: request.method as string,
    idempotencyKey: headerOf(headers, "idempotency-key"),
    // Anthropic's errors show a method but no headers. Their classes name the SDK instead.
    userAgent: headers ? headerOf(headers, "user-agent") : classesOf(Object(chain[0] ?? response)).join(" "),
    // A `Request` shows every body as a stream.
    hasStreamedBody: !("clone" in request) && (isStream(request.data) || isStream(request.body)),
  };
}

/** Whether it is the error of a socket, a gRPC client, pg or Prisma. */
export function isNotFromFetch(error: ClientError): boolean {
  return ["syscall", "metadata", "severity", "clientVersion"].some((field) => field in error);
}

export function speaksOfTimeout({ name, code, message }: ClientError): boolean {
  return [name, code, message].some((text) => /timed? ?out/i.test(textOf(text)));
}

/** axios and got show the redirects that they have followed. */
export function showsRedirect({ request }: ClientError): boolean {
  return (
    (request?._redirectable ?? request)?._isRedirect === true || (request?.redirectUrls?.length ?? 0) > 0
  );
}
