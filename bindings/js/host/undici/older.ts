// undici 6 and 7 work with an older kind of handler, which takes headers as bytes. undici 7 converts them for
// each interceptor and back, which is slow, and makes Node 20's fetch join cookies. So they stay bytes here.

import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Controller, UndiciAttempt } from "./attempt.js";
import type { Fields } from "./head.js";

type Handler = Dispatcher.DispatchHandler;

/** Whether it is an older handler, or undici 7's wrapper around one. */
export function isOlder(handler: Handler): boolean {
  return (
    handler.onRequestStart === undefined || (handler.onHeaders !== undefined && "wrap" in handler.constructor)
  );
}

/** Lets an older handler be called as a newer one is. The headers that it is given are bytes already. */
export class OlderCaller {
  readonly #handler: Handler;

  constructor(handler: Handler) {
    this.#handler = handler;
  }

  onRequestStart(controller: Controller, context: unknown): void {
    const handler = this.#handler as { onConnect?(abort: Controller["abort"], context: unknown): void };
    handler.onConnect?.((reason) => controller.abort(reason), context);
  }

  onResponseStarted(): void {
    this.#handler.onResponseStarted?.();
  }

  onRequestUpgrade(_: Controller, status: number, headers: Fields, socket: Duplex): void {
    this.#handler.onUpgrade?.(status, headers as Buffer[], socket);
  }

  onResponseStart(controller: Controller, status: number, headers: Fields, message = ""): void {
    const resume = (): void => controller.resume();
    if (this.#handler.onHeaders?.(status, headers as Buffer[], resume, message) === false) controller.pause();
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#handler.onData?.(chunk) === false) controller.pause();
  }

  onResponseEnd(_: Controller, trailers: Fields): void {
    this.#handler.onComplete?.(trailers as never);
  }

  onResponseError(_: Controller, error: Error): void {
    this.#handler.onError?.(error);
  }
}

/** Shows an attempt to undici as an older handler, and is that attempt's controller. */
export class OlderHandler implements Handler {
  readonly #attempt: UndiciAttempt;
  abort!: (reason: Error) => void;
  #resume: (() => void) | undefined;
  #isPaused = false;

  constructor(attempt: UndiciAttempt) {
    this.#attempt = attempt;
  }

  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    this.#resume?.();
  }

  onConnect(abort: (reason: Error) => void, context?: unknown): void {
    this.abort = abort;
    this.#attempt.onRequestStart(this, context);
  }

  onResponseStarted(): void {
    this.#attempt.onResponseStarted();
  }

  onUpgrade(status: number, headers: Buffer[] | string[] | null, socket: Duplex): void {
    this.#attempt.onRequestUpgrade(this, status, headers as Buffer[], socket);
  }

  onHeaders(status: number, headers: Buffer[], resume: () => void, message: string): boolean {
    this.#resume = resume;
    this.#attempt.onResponseStart(this, status, headers, message);
    return !this.#isPaused;
  }

  onData(chunk: Buffer): boolean {
    this.#attempt.onResponseData(this, chunk);
    return !this.#isPaused;
  }

  onComplete(trailers: Buffer[] | string[] | null): void {
    this.#attempt.onResponseEnd(this, (trailers ?? []) as Buffer[]);
  }

  onError(error: Error): void {
    this.#attempt.onResponseError(this, error);
  }
}
