// Finds the facts in an error. This file knows where each client keeps them; the engine's table knows what they mean.
// Every failed attempt comes through here, so it uses loops, which V8 runs faster than `flatMap`.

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

/** Each error's name, classes, fields, code and message, as the engine takes them. */
export function factsOf(chain: ClientError[]): string[] {
  const facts: string[] = [];
  for (const error of chain) {
    const classes = classesOf(error);
    // A subclass that sets no name of its own is still known by its class.
    const name = error.name === "Error" ? (classes[0] ?? "Error") : textOf(error.name);
    const fields = Object.keys(error).slice(0, MAX_FIELDS);
    const code = textOf(error.originalCode ?? error.code ?? error.type);
    facts.push(name, classes.join(" "), fields.join(" "), code, textOf(error.message));
  }
  return facts;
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

function isStream(body: unknown): boolean {
  return isReadable(body) || Symbol.asyncIterator in Object(body) || "getReader" in Object(body);
}

type Holder = ClientError | ResponseLike | undefined;

function firstRequestIn(holders: Holder[]): RequestLike | undefined {
  for (const holder of holders) {
    const { config, options, request } = (holder ?? {}) as ClientError;
    // ky's options lack the headers that its `Request` has.
    const places = request && "clone" in Object(request) && !config ? [request] : [config, options, request];
    const found = places.find((place) => typeof place?.method === "string");
    if (found !== undefined) return found;
  }
  return undefined;
}

/** The request that axios, got, ky, gaxios or Octokit keeps in its errors and responses. */
export function shownRequest(holders: Holder[]): SeenRequest | undefined {
  const request = firstRequestIn(holders);
  if (request === undefined) return undefined;
  const headers = request.headers ?? request.header;
  return {
    method: request.method as string,
    idempotencyKey: headerOf(headers, "idempotency-key"),
    // Anthropic's errors show a method but no headers. Their classes name the SDK instead.
    userAgent: headers ? headerOf(headers, "user-agent") : classesOf(Object(holders[0])).join(" "),
    // A `Request` shows every body as a stream.
    hasStreamedBody: !("clone" in request) && (isStream(request.data) || isStream(request.body)),
  };
}

/** Whether it is the error of a socket, a gRPC client, pg or Prisma. */
export function isNotFromFetch(error: ClientError): boolean {
  return ["syscall", "metadata", "severity", "clientVersion"].some((field) => field in error);
}

/** axios and got show the redirects that they have followed. */
export function showsRedirect({ request }: ClientError): boolean {
  return (
    (request?._redirectable ?? request)?._isRedirect === true || (request?.redirectUrls?.length ?? 0) > 0
  );
}
