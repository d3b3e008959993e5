// Sends one `fetch` request as often as the engine asks.

import type { Attempt } from "./attempt.js";
import { isCallersMistake } from "./mistakes.js";
import { discard } from "./outcome.js";
import { followRedirect, isRedirect } from "./redirect.js";
import { nodeProcess, requestsAreIsolated } from "./runtime.js";
import { followWhileAlive } from "./signals.js";
import type { FetchOptions, RequestFacts } from "./types.js";

const CALL_OPTIONS = ["signal", "fallback", "idempotent", "totalDuration", "classify", "context", "read"];
/** What Node's `stream.isErrored` reads. The standard gives no way to ask a stream that is locked. */
const IS_ERRORED = Symbol.for("nodejs.stream.errored");

function isStream(body: unknown): boolean {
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
function copyOfInit(options: object): RequestInit {
  const init: RequestInit & Record<string, unknown> = {};
  // Inherited keys count too: the options may be a `Request`.
  for (const key in options) if (!CALL_OPTIONS.includes(key)) init[key] = options[key as keyof object];
  const { headers, body } = init;
  if (headers) init.headers = Symbol.iterator in headers ? new Headers(headers) : { ...headers };
  if (body) init.body = copyOfBody(body);
  return init;
}

export class FetchWork {
  readonly facts: RequestFacts;
  /** The caller's signal, from the options or from the `Request`. */
  readonly signal: AbortSignal | null | undefined;
  readonly #input: RequestInfo | URL;
  /** The caller's own. */
  readonly #request: Request | undefined;
  readonly #init: RequestInit;
  readonly #read: ((response: Response) => unknown) | undefined;
  readonly #clonesRequest: boolean;
  /** A streamed body. If it breaks, as when a gateway's client goes away, that is no fault of the upstream. */
  readonly #upload: object | null = null;

  constructor(input: RequestInfo | URL, options: FetchOptions<unknown, unknown>) {
    const init = copyOfInit(options);
    const request = typeof input === "object" && input !== null && "clone" in input ? input : undefined;
    const hasRequestBody = Boolean(request?.body) && (init.body === undefined || init.body === null);
    const isReplayable = hasRequestBody ? !holdsStream(request as Request) : !isStream(init.body);
    const method = String(init.method ?? request?.method ?? "GET");
    const headers = init.headers ?? request?.headers;
    if (request && Object.keys(init).length === 0) {
      // Any option makes fetch forget these, and each attempt adds a signal.
      init.referrer = request.referrer;
      init.referrerPolicy = request.referrerPolicy;
    }
    this.#input = input instanceof URL ? input.href : input;
    if (!isReplayable) {
      // Once the stream is used up, it is too late to tell whether the request was malformed.
      this.#input = new Request(input, { ...init, signal: null });
      this.#upload = this.#input.body;
      init.body = undefined;
    }
    this.#request = request;
    this.#init = init;
    this.#read = options.read;
    this.#clonesRequest = hasRequestBody && isReplayable;
    this.signal = options.signal === undefined ? request?.signal : options.signal;
    this.facts = {
      method,
      hasIdempotencyKey: method !== "GET" && !!headers && !!new Headers(headers).get("idempotency-key"),
      isProxied: false,
      isReplayable,
    };
  }

  async send(attempt: Attempt): Promise<unknown> {
    // fetch is slower with a signal, so it gets one only if something could abort it.
    const init = { ...this.#init };
    const request = this.#request;
    if (attempt.canBeAborted || request) init.signal = attempt.canBeAborted ? attempt.signal : null;
    const follows = (init.redirect ?? request?.redirect ?? "follow") === "follow";
    const followsByHand = follows && this.#canFollowByHand();
    if (followsByHand) init.redirect = "manual";
    attempt.mayBeRedirected = follows && !followsByHand;

    let response: Response;
    try {
      response = await fetch(this.#freshInput(), init);
    } catch (error) {
      attempt.isMalformed = this.#isMalformed(error);
      throw error;
    }
    // From here on, no refused connection proves that nothing was sent.
    attempt.mayBeRedirected = true;
    if (followsByHand && isRedirect(response)) {
      discard(response);
      response = await followRedirect(new Request(this.#freshInput(), init), init, response);
    }

    attempt.response = response;
    if (this.signal && response.body) {
      // A `Request` passes its maker's abort on to its own signal only while it is reachable.
      followWhileAlive(this.signal, attempt.controller, response.body, request);
    }
    return this.#read === undefined ? response : this.#read(response);
  }

  /** Browsers hide redirects, but they hide the reason why a connection failed too. */
  #canFollowByHand(): boolean {
    const checksDigest = this.#init.integrity ?? this.#request?.integrity;
    return this.facts.isReplayable && nodeProcess !== undefined && !requestsAreIsolated && !checksDigest;
  }

  #freshInput(): RequestInfo | URL {
    return this.#clonesRequest ? (this.#input as Request).clone() : this.#input;
  }

  /** fetch rejects a bad URL or header as it does a network error. Only the first also stops `new Request`. */
  #isMalformed(error: unknown): boolean {
    if (this.#upload && Reflect.get(this.#upload, IS_ERRORED)) return true;
    if ((error as Error | undefined)?.name !== "TypeError") return false;
    try {
      const { url } = this.facts.isReplayable
        ? new Request(this.#freshInput(), { ...this.#init, signal: null })
        : (this.#input as Request);
      return !url.startsWith("http") || isCallersMistake((error as Error).cause);
    } catch {
      return true;
    }
  }
}
