// Sends one `fetch` request as often as the engine asks.

import type { Attempt } from "./attempt.js";
import { discard } from "./outcome.js";
import { followRedirect, redirectTarget } from "./redirect.js";
import { nodeProcess, requestsAreIsolated } from "./runtime.js";
import { followWhileAlive } from "./signals.js";
import type { FetchOptions, RequestFacts } from "./types.js";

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

export class FetchWork {
  readonly facts: RequestFacts;
  /** The caller's signal, from the options or from the `Request`. */
  readonly signal: AbortSignal | null | undefined;
  /** Whether a retry depends on proof that nothing was sent. */
  needsProof = false;
  readonly #input: RequestInfo | URL;
  readonly #request: Request | undefined;
  readonly #init: RequestInit;
  readonly #read: ((response: Response) => unknown) | undefined;
  readonly #clonesRequest: boolean;

  constructor(input: RequestInfo | URL, options: FetchOptions<unknown, unknown>) {
    const { signal, fallback, idempotent, totalDuration, classify, context, read, ...init } = options;
    const request = typeof input === "object" && input !== null && "clone" in input ? input : undefined;
    const hasRequestBody = Boolean(request?.body) && (init.body === undefined || init.body === null);
    const method = String(init.method ?? request?.method ?? "GET");
    const headers = init.headers ?? request?.headers;
    this.#input = input instanceof URL ? input.href : input;
    this.#request = request;
    this.#init = init;
    this.#read = read;
    this.#clonesRequest = hasRequestBody && !holdsStream(request as Request);
    this.signal = signal === undefined ? request?.signal : signal;
    this.facts = {
      method,
      hasIdempotencyKey:
        method !== "GET" && headers !== undefined && new Headers(headers).has("idempotency-key"),
      isProxied: false,
      isReplayable: hasRequestBody ? this.#clonesRequest : !isStream(init.body),
    };
  }

  async send(attempt: Attempt): Promise<unknown> {
    // fetch is slower with a signal, so it gets one only if something could abort it.
    const signal = attempt.canBeAborted ? attempt.signal : null;
    const redirect = this.#init.redirect ?? this.#request?.redirect ?? "follow";
    // Browsers hide redirects, but they hide the reason why a connection failed too.
    const followsByHand =
      redirect === "follow" && this.needsProof && nodeProcess !== undefined && !requestsAreIsolated;
    attempt.mayBeRedirected = redirect === "follow" && !followsByHand;

    const init: RequestInit = followsByHand
      ? { ...this.#init, signal, redirect: "manual" }
      : { ...this.#init, signal };
    let response: Response;
    try {
      response = await fetch(this.#freshInput(), init);
    } catch (error) {
      attempt.isMalformed = this.#isMalformed(error);
      throw error;
    }
    const target = followsByHand ? redirectTarget(response) : undefined;
    if (target !== undefined) {
      attempt.mayBeRedirected = true;
      discard(response);
      response = await followRedirect(new Request(this.#freshInput(), init), init, response.status, target);
    }

    attempt.response = response;
    if (this.signal && response.body) followWhileAlive(this.signal, attempt.controller, response.body);
    return this.#read === undefined ? response : this.#read(response);
  }

  #freshInput(): RequestInfo | URL {
    return this.#clonesRequest ? (this.#request as Request).clone() : this.#input;
  }

  /** fetch rejects a bad URL or header as it does a network error. Only the first also stops `new Request`. */
  #isMalformed(error: unknown): boolean {
    if ((error as Error | undefined)?.name !== "TypeError") return false;
    try {
      // A stream may be used up by now, which proves nothing.
      const { url } = this.facts.isReplayable
        ? new Request(this.#freshInput(), this.#init)
        : new Request(this.#request?.url ?? this.#input, {
            ...this.#init,
            method: this.facts.method,
            body: "",
          });
      return !url.startsWith("http");
    } catch {
      return true;
    }
  }
}
