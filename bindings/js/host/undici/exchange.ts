// One request under a policy. Its handler sees a single response, however many attempts are made.

import { type Policy, parseRetryAfter, ResilienceError } from "tripline";
import type { Dispatcher } from "undici";
import type { Attempt } from "../attempt.js";
import { isRedirect } from "../redirect.js";
import type { DirectSignal, Follower } from "../signals.js";
import { type Head, Leg, type Receiver, type ResponseHeaders } from "./leg.js";
import { isOneShot, readHeaders, Upload } from "./request.js";

type Handler = Dispatcher.DispatchHandler;
type Controller = Dispatcher.DispatchController;
type Request = Dispatcher.DispatchOptions;

function toRaw(headers: ResponseHeaders): Buffer[] {
  const raw: Buffer[] = [];
  for (const name in headers) {
    const given = headers[name] ?? [];
    for (const value of Array.isArray(given) ? given : [given])
      raw.push(Buffer.from(name, "latin1"), Buffer.from(value, "latin1"));
  }
  return raw;
}

/** It is the handler's controller and the call's signal, so that it can be aborted while it queues or backs off. */
export class Exchange implements Controller, Receiver, DirectSignal {
  readonly isDirect = true;
  readonly handler: Handler;
  upload: Upload | undefined;
  aborted = false;
  paused = false;
  reason: Error | null = null;
  rawHeaders: Controller["rawHeaders"] = null;
  rawTrailers: Controller["rawTrailers"] = null;
  readonly #dispatch: Dispatcher["dispatch"];
  #call: Follower | undefined;
  readonly #request: Request;
  #attempts = 0;
  #chosen: Leg | undefined;
  #cancelTimer: (() => void) | undefined;
  #isOver = false;

  /** `request` becomes the exchange's own. */
  constructor(dispatch: Dispatcher["dispatch"], request: Request, handler: Handler) {
    this.#dispatch = dispatch;
    this.#request = request;
    this.handler = handler;
  }

  /** It may throw. */
  start(policy: Policy): void {
    const { method, body, idempotent } = this.#request;
    const headers = body || method !== "GET" ? readHeaders(this.#request.headers) : {};
    this.upload = Upload.of(body, headers);
    if (this.upload) this.#request.body = this.upload as unknown as Request["body"];
    this.handler.onRequestStart?.(this, undefined);
    if (this.#isOver) return;

    const facts = {
      method: String(method),
      hasIdempotencyKey: Boolean(headers["idempotency-key"]),
      isProxied: true,
      isReplayable: this.upload?.isReplayable ?? !isOneShot(body),
    };
    const startedAt = policy.handle.clock.now();
    policy
      .send(this, facts, { signal: this as unknown as AbortSignal, idempotent: idempotent ?? undefined })
      .then(
        (head) => this.#choose(head as Head, policy, startedAt),
        (error) => {
          this.upload?.release();
          // The error of `failAfterMaxAttempts` still holds its response.
          if (error instanceof ResilienceError && !this.aborted) void error.response?.body?.cancel();
          this.onResponseError(this, error);
        },
      );
  }

  send(attempt: Attempt): Promise<Head> {
    const leg = new Leg(attempt, this);
    this.#attempts = attempt.number;
    try {
      this.#dispatch(this.#request, leg);
    } catch (error) {
      leg.onResponseError(this, error as Error);
    }
    return leg.head;
  }

  addEventListener(_: "abort", call: Follower): void {
    this.#call = call;
  }

  abort(reason: Error = new DOMException("The operation was aborted.", "AbortError")): void {
    if (this.#isOver) return;
    this.aborted = true;
    this.reason = reason;
    this.#cancelTimer?.();
    this.#call?.abort(reason);
    this.#chosen?.abort(reason);
    this.onResponseError(this, reason);
  }

  pause(): void {
    this.paused = true;
    this.#chosen?.flow?.pause();
  }

  resume(): void {
    this.paused = false;
    this.#chosen?.flow?.resume();
  }

  onInformation(controller: Controller, status: number, headers: ResponseHeaders, message?: string): void {
    if (this.#isOver || this.#chosen !== undefined) return;
    this.rawHeaders = controller.rawHeaders;
    this.handler.onResponseStart?.(this, status, headers, message);
    // fetch asks for a pause here, and never ends it.
    this.paused = false;
  }

  onResponseData(_: Controller, chunk: Buffer): void {
    if (!this.#isOver) this.handler.onResponseData?.(this, chunk);
  }

  onResponseEnd(controller: Controller, trailers: ResponseHeaders): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.rawTrailers = controller.rawTrailers;
    try {
      this.handler.onResponseEnd?.(this, trailers);
    } catch (error) {
      this.handler.onResponseError?.(this, error as Error);
    }
  }

  onResponseError(_: Controller, error: Error): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.handler.onResponseError?.(this, error);
  }

  #choose(head: Head, policy: Policy, startedAt: number): void {
    this.upload?.release();
    this.#chosen = head.body;
    if (this.#isOver) head.body.abort(this.reason);
    else if (isRedirect(head)) this.#waitOut(head, policy, startedAt);
    else this.#deliver(head);
  }

  /** Whoever follows redirects does so as soon as it sees one, so a redirect is held for its `Retry-After`. */
  #waitOut(head: Head, policy: Policy, startedAt: number): void {
    const wait = parseRetryAfter(head.headers.get("retry-after"), { date: head.headers.get("date") });
    if (!wait) {
      this.#deliver(head);
      return;
    }
    const { name, handle } = policy;
    try {
      const now = handle.clock.now();
      if (!handle.sitsOut(wait, now - startedAt)) {
        throw new ResilienceError(`${name}: a redirect asks for a wait of ${wait}ms, which is too long`, {
          code: "SERVICE_UNAVAILABLE",
          policy: name,
          attempts: this.#attempts,
          retryAfterMs: Math.ceil(wait),
          mayHaveExecuted: true,
        });
      }
      this.#cancelTimer = handle.clock.setTimer(now + wait, () => this.#deliver(head));
    } catch (error) {
      this.abort(error as Error);
    }
  }

  #deliver({ status, body: leg }: Head): void {
    const { handler } = this;
    this.rawHeaders = leg.controller?.rawHeaders;
    try {
      // The context comes from an interceptor further in, such as the history of its redirects.
      if (leg.context !== undefined) handler.onRequestStart?.(this, leg.context);
      if (leg.socket) {
        handler.onRequestUpgrade?.(this, status, leg.headers, leg.socket);
        this.#isOver = true;
        return;
      }
      this.#startResponse(status, leg);
      leg.release();
      if (this.paused) this.pause();
      else this.resume();
    } catch (error) {
      if (this.#isOver) throw error;
      this.abort(error as Error);
    }
  }

  /** undici 7 hands an older handler a repeated header as one list, and Node 20's fetch would join the cookies. */
  #startResponse(status: number, { headers, statusMessage = "" }: Leg): void {
    const { handler, rawHeaders } = this;
    if (handler.onHeaders === undefined) {
      handler.onResponseStart?.(this, status, headers, statusMessage);
      return;
    }
    // The socket's own bytes will do, unless an interceptor further in may have changed the headers.
    const isUntouched = Array.isArray(rawHeaders) && this.#dispatch.name === "bound dispatch";
    const raw = isUntouched ? (rawHeaders as Buffer[]) : toRaw(headers);
    if (handler.onHeaders(status, raw, () => this.resume(), statusMessage) === false) this.pause();
  }
}
