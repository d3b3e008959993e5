// undici 7 works with an older kind of handler, which takes headers as bytes. It converts them for each
// interceptor and back, which is slow, and makes Node 20's fetch join cookies. So they stay bytes here.

import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Leg } from "./leg.js";

type Handler = Dispatcher.DispatchHandler;

/** Whether it is undici 7's wrapper around an older handler. undici 8 has none, and refuses older handlers. */
export function wrapsOlderHandler(handler: Handler): boolean {
  return handler.onHeaders !== undefined && "wrap" in handler.constructor;
}

/** Shows a leg to undici as an older handler, and is that leg's controller. */
export class OlderHandler implements Handler {
  readonly #leg: Leg;
  abort!: (reason: Error) => void;
  #resume: (() => void) | undefined;
  #isPaused = false;

  constructor(leg: Leg) {
    this.#leg = leg;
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
    this.#leg.onRequestStart(this, context);
  }

  onResponseStarted(): void {
    this.#leg.onResponseStarted();
  }

  onUpgrade(status: number, headers: Buffer[] | string[] | null, socket: Duplex): void {
    this.#leg.onRequestUpgrade(this, status, headers as Buffer[], socket);
  }

  onHeaders(status: number, headers: Buffer[], resume: () => void, message: string): boolean {
    this.#resume = resume;
    this.#leg.onResponseStart(this, status, headers, message);
    return !this.#isPaused;
  }

  onData(chunk: Buffer): boolean {
    this.#leg.onResponseData(this, chunk);
    return !this.#isPaused;
  }

  onComplete(trailers: Buffer[] | string[] | null): void {
    this.#leg.onResponseEnd(this, (trailers ?? []) as Buffer[]);
  }

  onError(error: Error): void {
    this.#leg.onResponseError(this, error);
  }
}
