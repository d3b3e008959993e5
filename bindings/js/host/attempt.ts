// One run of the user's work.

import { requestLog } from "./outcome/request-log.js";
import type { Follower } from "./signals.js";
import type { AttemptContext } from "./types.js";
import type { UploadTimer } from "./upload-timer.js";

/** What the work is given. A signal is costly to make, above all on Node 20, so it is made when first read. */
class Context {
  signal: AbortSignal | undefined = undefined;
  readonly attempt: number;
  readonly remainingMs: number;
  readonly #owner: Attempt;

  constructor(owner: Attempt, remainingMs: number) {
    this.attempt = owner.number;
    this.remainingMs = remainingMs;
    this.#owner = owner;
  }

  /** A getter on the prototype would be lost in `{ ...context }`, and one on each object is slow to define. */
  static readonly lazySignal: ProxyHandler<Context> = {
    get: (context, key) => (key === "signal" ? context.#owner.signal : context[key as keyof Context]),
  };
}

export class Attempt {
  readonly number: number;
  /** Whether a timeout, a hedge or the caller's signal can end it early. */
  readonly canBeAborted: boolean;
  /** Only the requests that the log gets after this can be its own. */
  readonly mark: number = requestLog.mark;
  /** Whether its result still matters to the call. */
  isAwaited = true;
  /** Runs when the work of an attempt that is no longer awaited has ended. */
  onLateEnd: (() => void) | undefined = undefined;
  /** An HTTP host's response, if the attempt's value is something else. */
  response: Response | undefined = undefined;
  /** An HTTP host's word on whether a redirect may have been followed. */
  mayBeRedirected: boolean | undefined = undefined;
  /** An HTTP host's finding that the fault is in the caller's request, not in the upstream. */
  isMalformed = false;
  /** What an HTTP host that needs no signal has aborted in its place. */
  sender: Follower | undefined = undefined;
  /** An HTTP host's, if the request's body is a stream. */
  upload: UploadTimer | undefined = undefined;
  #controller: AbortController | undefined;
  #isSignalRead = false;

  constructor(number: number, canBeAborted: boolean) {
    this.number = number;
    this.canBeAborted = canBeAborted;
  }

  get signal(): AbortSignal {
    this.#isSignalRead = true;
    return this.controller.signal;
  }

  /** Whether its work has asked for the signal, and so may heed it. */
  get usedSignal(): boolean {
    return this.#isSignalRead;
  }

  get controller(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  context(remainingMs: number): AttemptContext {
    return new Proxy(new Context(this, remainingMs), Context.lazySignal) as AttemptContext;
  }

  abort(reason: unknown): void {
    (this.sender ?? this.controller).abort(reason);
  }

  /** Aborts it if it still runs for a call that is over. */
  abandon(reason: unknown): void {
    if (!this.isAwaited) return;
    this.isAwaited = false;
    this.abort(reason);
  }
}
