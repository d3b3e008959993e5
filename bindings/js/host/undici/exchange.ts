// One request under a policy. Its handler sees a single response, however many attempts are made.

import { type Policy, parseRetryAfter, ResilienceError } from "tripline";
import type { Dispatcher } from "undici";
import { UploadTimer } from "../body/upload-timer.js";
import type { Attempt } from "../call/attempt.js";
import type { DirectSignal, Follower } from "../call/signals.js";
import { markedFailure } from "../outcome/responses.js";
import type { Clock } from "../time/clock.js";
import { type Controller, type Receiver, UndiciAttempt } from "./attempt.js";
import { ERROR_HEADER, type Fields, type Head, markedAsGivenUp } from "./head.js";
import { isOlder, OlderCaller, OlderHandler } from "./older.js";
import { copyOf, isOneShot, readHeaders, Upload } from "./request.js";

type Handler = Dispatcher.DispatchHandler;
type Request = Dispatcher.DispatchOptions;
type Named = Exclude<Fields, Buffer[]>;

/** It is the handler's controller and the call's signal, so that it can be aborted while it queues or backs off. */
export class Exchange implements Dispatcher.DispatchController, Receiver, DirectSignal {
  readonly isDirect = true;
  readonly handler: Handler;
  /** What undici last said: whether it can take another request without queueing it. */
  hasRoom = true;
  aborted = false;
  paused = false;
  reason: Error | null = null;
  rawHeaders: Controller["rawHeaders"] = null;
  rawTrailers: Controller["rawTrailers"] = null;
  readonly #dispatch: Dispatcher["dispatch"];
  #call: Follower | undefined;
  readonly #request: Request;
  readonly #isOlder: boolean;
  #upload: Upload | undefined;
  #attempts = 0;
  #chosen: UndiciAttempt | undefined;
  #cancelTimer: (() => void) | undefined;
  #isOver = false;

  /** `request` becomes the exchange's own. */
  constructor(dispatch: Dispatcher["dispatch"], request: Request, handler: Handler) {
    this.#dispatch = dispatch;
    this.#request = request;
    this.#isOlder = isOlder(handler);
    this.handler = this.#isOlder ? new OlderCaller(handler) : handler;
  }

  /** It may throw. */
  start(policy: Policy): void {
    const { method, body, idempotent } = this.#request;
    const headers = body || method !== "GET" ? readHeaders(this.#request.headers) : {};
    this.#upload = Upload.of(body, headers);
    this.handler.onRequestStart?.(this, undefined);
    if (this.#isOver) return;

    const facts = {
      method: String(method),
      idempotencyKey: headers["idempotency-key"]?.toString(),
      isProxied: true,
      isReplayable: this.#upload?.isReplayable ?? !isOneShot(body),
    };
    const startedAt = policy.handle.clock.now();
    policy
      .send(this, facts, { signal: this as unknown as AbortSignal, idempotent: idempotent ?? undefined })
      .then(
        (head) =>
          typeof head === "number"
            ? this.#deliverStatus(head)
            : this.#choose(head as Head, policy, startedAt),
        (error) => {
          this.#upload?.release();
          // The error of `failAfterMaxAttempts` still holds its response.
          if (error instanceof ResilienceError && !this.aborted) void error.response?.body?.cancel();
          this.fail(error);
        },
      );
  }

  send(attempt: Attempt, clock: Clock): Promise<Head> {
    const sender = new UndiciAttempt(attempt, this);
    this.#attempts = attempt.number;
    try {
      // An interceptor further in may change the request that it is given.
      const request = copyOf(this.#request);
      if (this.#upload) {
        const timer = new UploadTimer(clock);
        attempt.upload = timer;
        request.body = this.#upload.timedBy(timer) as Request["body"];
      }
      this.hasRoom = this.#dispatch(request, this.#isOlder ? new OlderHandler(sender) : sender);
    } catch (error) {
      sender.onResponseError(this, error as Error);
    }
    return sender.head;
  }

  injected(status: number): number {
    return status;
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
    this.fail(reason);
  }

  pause(): void {
    this.paused = true;
  }

  resume(): void {
    this.paused = false;
    this.#chosen?.flush();
  }

  inform(controller: Controller, status: number, headers: Fields, message?: string): void {
    if (this.#isOver || this.#chosen !== undefined) return;
    this.rawHeaders = controller.rawHeaders;
    this.handler.onResponseStart?.(this, status, headers as Named, message);
    // fetch asks for a pause here, and never ends it.
    this.paused = false;
  }

  write(chunk: Buffer): void {
    try {
      if (!this.#isOver) this.handler.onResponseData?.(this, chunk);
    } catch (error) {
      // Left to undici, the handler's own error would come back as a body that broke.
      this.abort(error as Error);
    }
  }

  end(controller: Controller, trailers: Fields): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.rawTrailers = controller.rawTrailers;
    try {
      this.handler.onResponseEnd?.(this, trailers as Named);
    } catch (error) {
      this.handler.onResponseError?.(this, error as Error);
    }
  }

  fail(error: Error): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.handler.onResponseError?.(this, error);
  }

  #choose(head: Head, policy: Policy, startedAt: number): void {
    this.#upload?.release();
    this.#chosen = head.body;
    if (this.#isOver) head.body.abort(this.reason);
    else if (head.isRedirect) this.#waitOut(head, policy, startedAt);
    else this.#deliver(head);
  }

  /** Whoever follows redirects does so as soon as it sees one, so a redirect is held for its `Retry-After`. */
  #waitOut(head: Head, policy: Policy, startedAt: number): void {
    const wait = parseRetryAfter(head.headers.get("retry-after"), { date: head.headers.get("date") });
    if (!wait) {
      this.#deliver(head);
      return;
    }
    const { handle } = policy;
    try {
      const now = handle.clock.now();
      handle.checkWait(wait, now - startedAt, this.#attempts);
      this.#cancelTimer = handle.clock.setTimer(now + wait, () => this.#deliver(head));
    } catch (error) {
      this.abort(error as Error);
    }
  }

  /** Gives the handler an empty response that no server sent. */
  #deliverStatus(status: number): void {
    const fields = this.#isOlder ? [] : {};
    this.#upload?.release();
    this.rawHeaders = [];
    try {
      if (!this.#isOver) this.handler.onResponseStart?.(this, status, fields as Named, "");
      this.end(this, fields);
    } catch (error) {
      this.abort(error as Error);
    }
  }

  #deliver(head: Head): void {
    const { handler } = this;
    const { status, body: chosen } = head;
    this.rawHeaders = chosen.controller?.rawHeaders;
    if (markedFailure(head) !== undefined && head.headers.get(ERROR_HEADER) === null) {
      chosen.headers = markedAsGivenUp(chosen.headers);
      this.rawHeaders &&= markedAsGivenUp(this.rawHeaders as Fields) as Controller["rawHeaders"];
    }
    try {
      // The context comes from an interceptor further in, such as the history of its redirects.
      if (chosen.context) handler.onRequestStart?.(this, chosen.context);
      if (chosen.socket) {
        handler.onRequestUpgrade?.(this, status, chosen.headers as Named, chosen.socket);
        this.#isOver = true;
        return;
      }
      handler.onResponseStart?.(this, status, chosen.headers as Named, chosen.statusMessage);
      chosen.release();
    } catch (error) {
      if (this.#isOver) throw error;
      this.abort(error as Error);
    }
  }
}
