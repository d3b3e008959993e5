// One attempt's trip through undici. Its response is held back until the policy has chosen it.

import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Attempt } from "../attempt.js";
import { DRAIN_MS, isWorthDraining, MAX_DRAINED_BYTES } from "../drain.js";
import { type Fields, Head } from "./head.js";

type Handler = Dispatcher.DispatchHandler;
export type Controller = Pick<
  Dispatcher.DispatchController,
  "abort" | "pause" | "resume" | "rawHeaders" | "rawTrailers"
>;

/** Past this, a response that is held back is left in its socket. */
const MAX_HELD_BYTES = 64 * 1024;
const done = Promise.resolve();

/** Is given any leg's 1xx responses, and the body of the chosen one. */
export interface Receiver {
  readonly handler: Handler;
  inform(controller: Controller, status: number, headers: Fields, message?: string): void;
  write(chunk: Buffer): void;
  end(controller: Controller, trailers: Fields): void;
  fail(error: Error): void;
}

export class Leg implements Handler {
  /** Settles when the headers arrive. */
  readonly head: Promise<Head>;
  /** Absent until the request has a connection. */
  controller: Controller | undefined;
  context: unknown;
  headers!: Fields;
  statusMessage: string | undefined;
  /** The connection, if the response is an upgrade. */
  socket: Duplex | undefined;
  readonly #attempt: Attempt;
  readonly #receiver: Receiver;
  #resolve!: (head: Head) => void;
  #reject!: (error: unknown) => void;
  /** Absent once the response flows to the receiver. */
  #held: Buffer[] | undefined = [];
  #heldBytes = 0;
  #drainTimer: NodeJS.Timeout | undefined;
  #ending: { trailers: Fields } | { error: Error } | undefined;

  constructor(attempt: Attempt, receiver: Receiver) {
    attempt.sender = this;
    this.#attempt = attempt;
    this.#receiver = receiver;
    this.head = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  /** The controller, while the response flows. Before, new chunks would overtake; after, the socket is another's. */
  get flow(): Controller | undefined {
    return this.#held === undefined && this.#ending === undefined ? this.controller : undefined;
  }

  abort(reason: unknown): void {
    const isLive = this.#ending === undefined;
    this.#ending ??= { error: reason as Error };
    this.#reject(reason);
    if (this.socket) this.socket.destroy();
    else if (isLive) this.controller?.abort(reason as Error);
  }

  /** As a `Response`'s body has. */
  cancel(): Promise<void> {
    if (this.#ending !== undefined) return done;
    const drop = (): void => this.abort(new Error("the response was discarded"));
    const { headers } = new Head(0, this.headers, this);
    if (this.socket || this.#heldBytes > MAX_DRAINED_BYTES || !isWorthDraining(headers)) drop();
    else this.#drainTimer ??= setTimeout(drop, DRAIN_MS).unref();
    return done;
  }

  /** Passes on what was held back, and from then on what arrives. */
  release(): void {
    for (const chunk of this.#held ?? []) this.#receiver.write(chunk);
    this.#held = undefined;
    const ending = this.#ending;
    if (ending === undefined) return;
    if ("error" in ending) this.#receiver.fail(ending.error);
    else this.#receiver.end(this.controller as Controller, ending.trailers);
  }

  onRequestStart(controller: Controller, context: unknown): void {
    this.controller = controller;
    this.context = context;
    if (this.#ending !== undefined && "error" in this.#ending) controller.abort(this.#ending.error);
  }

  onRequestUpgrade(_: Controller, status: number, headers: Fields, socket: Duplex): void {
    this.socket = socket;
    this.headers = headers;
    if (this.#ending === undefined) this.#resolve(new Head(status, headers, this));
    else socket.destroy();
  }

  onBodySent(...args: Parameters<NonNullable<Handler["onBodySent"]>>): void {
    this.#receiver.handler.onBodySent?.(...args);
  }

  onRequestSent(): void {
    (this.#receiver.handler as Partial<Leg>).onRequestSent?.();
  }

  onResponseStarted(): void {
    this.#receiver.handler.onResponseStarted?.();
  }

  onResponseStart(controller: Controller, status: number, headers: Fields, message?: string): void {
    if (status < 200) {
      this.#receiver.inform(controller, status, headers, message);
      return;
    }
    this.controller = controller;
    this.headers = headers;
    this.statusMessage = message;
    this.#resolve(new Head(status, headers, this));
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#held === undefined) {
      this.#receiver.write(chunk);
      return;
    }
    // The choice takes only a few microtasks, so a small response is spared the cost of pausing.
    this.#held.push(chunk);
    this.#heldBytes += chunk.length;
    if (this.#heldBytes <= MAX_HELD_BYTES) return;
    if (this.#drainTimer === undefined) controller.pause();
    else void this.cancel();
  }

  onResponseEnd(controller: Controller, trailers: Fields): void {
    this.#ending ??= { trailers };
    clearTimeout(this.#drainTimer);
    if (this.#held === undefined) this.#receiver.end(controller, trailers);
  }

  onResponseError(_: unknown, error: Error): void {
    this.#ending ??= { error };
    clearTimeout(this.#drainTimer);
    if (this.#held === undefined) this.#receiver.fail(error);
    if (this.headers !== undefined) return;
    // A request that has had a connection is refused another only after a redirect further in.
    this.#attempt.mayBeRedirected = this.controller !== undefined;
    this.#reject(error);
  }
}
