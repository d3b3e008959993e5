// Sends one `fetch` request as often as the engine asks.

import { UploadTimer } from "../body/upload-timer.js";
import type { Attempt, Sender } from "../call/attempt.js";
import { CALL_OPTIONS } from "../call/options.js";
import { followWeakly } from "../call/weak-link.js";
import type { Handle } from "../handle.js";
import { failedAtFirstHop } from "../outcome/request-log.js";
import { headerOf } from "../outcome/responses.js";
import { streamsCarryLength } from "../runtime.js";
import type { Clock } from "../time/clock.js";
import type { FetchOptions, RequestFacts } from "../types.js";
import { expectRequest, hasArrived, requestJustSent, type SentRequest } from "./arrival.js";
import { ResponseBody } from "./response-body.js";

/** fetch has a `priority` too, with the same meaning. */
const OWN_OPTIONS = new Set([...CALL_OPTIONS.filter((name) => name !== "priority"), "read"]);
/** What Node's `stream.isReadable` reads. The standard gives no way to ask a stream that is locked. */
const IS_READABLE = Symbol.for("nodejs.stream.readable");

type Init = RequestInit & Record<string, unknown>;
type Read = (response: Response) => unknown;

/** The global `fetch` may since have been replaced by one that calls `policy.fetch`. */
export const fetchAtImport: typeof fetch = globalThis.fetch?.bind(globalThis);
/** The policies that are inside a call of the global `fetch` right now. */
const senders: Handle[] = [];

/** Whether the policy's own request has come back to it, so that to protect it again would never end. */
export function isSendingFor(handle: Handle): boolean {
  return senders.includes(handle);
}

function fetchFor(handle: Handle, input: RequestInfo | URL, init: Init): Promise<Response> {
  senders.push(handle);
  try {
    // A stand-in for fetch may give its response at once.
    return Promise.resolve(fetch(input, init));
  } finally {
    senders.pop();
  }
}

export function isStream(body: unknown): boolean {
  return typeof body === "object" && body !== null && (Symbol.asyncIterator in body || "getReader" in body);
}

/** A `Request` shows every body as a stream. Only a real one is refused in `no-cors` mode (Fetch, section 5.4). */
function holdsStream(request: Request): boolean {
  const probe = request.clone();
  try {
    new Request(probe, { method: "POST", mode: "no-cors", cache: "default" });
    return false;
  } catch {
    // Otherwise this copy would keep all of the upload in memory.
    probe.body?.cancel().catch(() => {});
    return true;
  }
}

/** Before Node 24, `clone` loses a request's dispatcher, which may be a proxy or hold a client certificate. */
function dispatcherOf(request: Request): unknown {
  const key = Object.getOwnPropertySymbols(request).find(({ description }) => description === "dispatcher");
  return key && Reflect.get(request, key);
}

function copyOfBody(body: BodyInit): BodyInit {
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength).slice();
  if (body instanceof ArrayBuffer) return body.slice(0);
  if (body instanceof URLSearchParams) return new URLSearchParams(body);
  if (!(body instanceof FormData)) return body;
  const copy = new FormData();
  for (const [name, value] of body) copy.append(name, value);
  return copy;
}

/** fetch takes its arguments as they are at the call, so a later attempt must not see the caller's later changes. */
export function copyOfInit(options: object): Init {
  const init: Init = {};
  // Inherited keys count too: the options may be a `Request`.
  for (const key in options) if (!OWN_OPTIONS.has(key)) init[key] = options[key as keyof object];
  const { headers, body } = init;
  if (headers) init.headers = Symbol.iterator in headers ? new Headers(headers) : { ...headers };
  if (body) init.body = copyOfBody(body);
  if (String(init.priority) === "normal") init.priority = "auto";
  return init;
}

/** What the caller gets for a status that `chaos` made up. */
export function injectedResponse(status: number, read: Read | undefined): unknown {
  const response = new Response(null, { status });
  return read === undefined ? response : read(response);
}

export class FetchWork implements Sender {
  readonly facts: RequestFacts;
  /** The caller's signal, from the options or from the `Request`. */
  readonly signal: AbortSignal | null | undefined;
  readonly #input: RequestInfo | URL;
  /** The caller's own. */
  readonly #request: Request | undefined;
  readonly #init: Init;
  readonly #read: Read | undefined;
  readonly #clonesRequest: boolean;

  constructor(input: RequestInfo | URL, options: FetchOptions<unknown, unknown>) {
    const init = copyOfInit(options);
    const request = typeof input === "object" && input !== null && "clone" in input ? input : undefined;
    // Where a `Request` has no `body` field, as in Firefox, it may still hold one.
    const hasRequestBody = request !== undefined && request.body !== null && (init.body ?? null) === null;
    const isReplayable = hasRequestBody ? !holdsStream(request) : !isStream(init.body);
    const key = headerOf((init.headers ?? request?.headers) as Headers | undefined, "idempotency-key");
    if (request && Object.keys(init).length === 0) {
      // Any option makes fetch forget these, and each attempt adds a signal.
      init.referrer = request.referrer;
      init.referrerPolicy = request.referrerPolicy;
    }
    if (hasRequestBody) init.dispatcher ??= dispatcherOf(request);
    this.#input = typeof input === "object" && request === undefined ? String(input) : input;
    if (!isReplayable) {
      // Once the stream is used up, it is too late to tell whether the request was malformed.
      this.#input = new Request(input, { ...init, signal: null });
      init.body = undefined;
    }
    this.#request = request;
    this.#init = init;
    this.#read = options.read;
    this.#clonesRequest = hasRequestBody && isReplayable;
    this.signal = options.signal === undefined ? request?.signal : options.signal;
    this.facts = {
      method: String(init.method ?? request?.method ?? "GET"),
      idempotencyKey: key,
      isProxied: false,
      isReplayable,
    };
  }

  send(attempt: Attempt, clock: Clock): Promise<unknown> {
    // fetch is slower with a signal, so it gets one only if something could abort it.
    const init = { ...this.#init };
    if (attempt.canBeAborted || this.#request) init.signal = attempt.canBeAborted ? attempt.signal : null;
    const stream = !this.facts.isReplayable && (this.#input as Request).body;
    // A stream that is watched is another, and would lose the length of its source.
    if (stream && !streamsCarryLength) {
      const upload = new UploadTimer(clock);
      attempt.upload = upload;
      Object.assign(init, { body: upload.watch(stream), duplex: "half" });
    }
    // This also holds for a connection that is refused inside `read`.
    attempt.mayBeRedirected = true;
    expectRequest();
    const fetching = fetchFor(attempt.handle, this.#freshInput(), init);
    const sent = requestJustSent();
    return fetching.then(
      (response) => this.#receive(response, sent, attempt),
      (error) => {
        this.#explain(Object(error), attempt);
        throw error;
      },
    );
  }

  injected(status: number): unknown {
    return injectedResponse(status, this.#read);
  }

  #receive(response: Response, sent: SentRequest | undefined, attempt: Attempt): unknown {
    attempt.response = response;
    if (this.#read !== undefined) return this.#readFrom(response, this.#read, attempt);
    if (!hasArrived(sent)) attempt.body = new ResponseBody(response, this.#request);
    return response;
  }

  async #readFrom(response: Response, read: Read, attempt: Attempt): Promise<unknown> {
    try {
      return await read(response);
    } finally {
      if (Reflect.get(Object(response.body), IS_READABLE) !== false) this.#keepAbortable(response, attempt);
    }
  }

  /** Lets the caller's signal abort a body that `read` has handed on. */
  #keepAbortable({ body }: Response, { controller }: Attempt): void {
    if (!this.signal || !body) return;
    // A `Request` passes its maker's abort on to its own signal only while it is reachable.
    const follower = { request: this.#request, abort: (reason: unknown) => controller.abort(reason) };
    followWeakly(this.signal, follower, body);
  }

  #freshInput(): RequestInfo | URL {
    return this.#clonesRequest ? (this.#input as Request).clone() : this.#input;
  }

  /** Tells the attempt whose fault the error is, and how far the request got. */
  #explain(error: Error, attempt: Attempt): void {
    const { isReplayable } = this.facts;
    let sent = this.#input as Request;
    try {
      // fetch rejects a bad URL or header as it does a network error. Only the first also stops `new Request`.
      if (isReplayable) sent = new Request(this.#freshInput(), { ...this.#init, signal: null });
    } catch {
      attempt.isMalformed = error.name === "TypeError";
      return;
    }
    // fetch gives no message when it would have to send a streamed body again, for a redirect.
    const needsStreamAgain = !isReplayable && Object(error.cause).message === "" && !Object(error.cause).code;
    attempt.isMalformed = !sent.url.startsWith("http") || needsStreamAgain;
    attempt.mayBeRedirected = sent.redirect === "follow" && !failedAtFirstHop(error, sent);
  }
}
