// One attempt's trip through undici. Its response is held back until the policy has chosen it.

import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Attempt } from "../attempt.js";
import { DRAIN_MS, isWorthDraining, MAX_DRAINED_BYTES } from "../drain.js";
import { isCallersMistake } from "../mistakes.js";
import type { Upload } from "./request.js";

type Handler = Dispatcher.DispatchHandler;
type Controller = Dispatcher.DispatchController;
export type ResponseHeaders = Record<string, string | string[] | undefined>;

/** Past this, a response that is held back is left in its socket. */
const MAX_HELD_BYTES = 64 * 1024;
const done = Promise.resolve();

/** What the policy and its classifier see of a response: enough of a `Response` to judge it and to discard it. */
export class Head {
  readonly status: number;
  readonly headers: { get(name: string): string | null };
  readonly body: Leg;

  constructor(status: number, headers: ResponseHeaders, leg: Leg) {
    this.status = status;
    this.headers = { get: (name) => headers[name.toLowerCase()]?.toString() ?? null };
    this.body = leg;
  }
}

/** Is given any leg's 1xx responses, and the body of the chosen one. */
export interface Receiver
  extends Required<Pick<Handler, "onResponseData" | "onResponseEnd" | "onResponseError">> {
  readonly handler: Handler;
  readonly upload: Upload | undefined;
  onInformation: NonNullable<Handler["onResponseStart"]>;
}

export class Leg implements Handler {
  /** Settles when the headers arrive. */
  readonly head: Promise<Head>;
  /** Absent until the request has a connection. */
  controller: Controller | undefined;
  context: unknown;
  headers!: ResponseHeaders;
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
  #ending: { trailers: ResponseHeaders } | { error: Error } | undefined;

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
    const controller = this.controller as Controller;
    for (const chunk of this.#held ?? []) this.#receiver.onResponseData(controller, chunk);
    this.#held = undefined;
    const ending = this.#ending;
    if (ending === undefined) return;
    if ("error" in ending) this.#receiver.onResponseError(controller, ending.error);
    else this.#receiver.onResponseEnd(controller, ending.trailers);
  }

  onRequestStart(controller: Controller, context: unknown): void {
    this.controller = controller;
    this.context = context;
    if (this.#ending !== undefined && "error" in this.#ending) controller.abort(this.#ending.error);
  }

  onRequestUpgrade(_: Controller, status: number, headers: ResponseHeaders, socket: Duplex): void {
    this.socket = socket;
    this.headers = headers;
    if (this.#ending === undefined) this.#resolve(new Head(status, headers, this));
    else socket.destroy();
  }

  onResponseStarted(): void {
    this.#receiver.handler.onResponseStarted?.();
  }

  onResponseStart(controller: Controller, status: number, headers: ResponseHeaders, message?: string): void {
    if (status < 200) {
      this.#receiver.onInformation(controller, status, headers, message);
      return;
    }
    this.controller = controller;
    this.headers = headers;
    this.statusMessage = message;
    this.#resolve(new Head(status, headers, this));
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#held === undefined) {
      this.#receiver.onResponseData(controller, chunk);
      return;
    }
    // The choice takes only a few microtasks, so a small response is spared the cost of pausing.
    this.#held.push(chunk);
    this.#heldBytes += chunk.length;
    if (this.#heldBytes <= MAX_HELD_BYTES) return;
    if (this.#drainTimer === undefined) controller.pause();
    else void this.cancel();
  }

  onResponseEnd(controller: Controller, trailers: ResponseHeaders): void {
    this.#ending ??= { trailers };
    clearTimeout(this.#drainTimer);
    if (this.#held === undefined) this.#receiver.onResponseEnd(controller, trailers);
  }

  onResponseError(controller: Controller, error: Error): void {
    this.#ending ??= { error };
    clearTimeout(this.#drainTimer);
    if (this.#held === undefined) this.#receiver.onResponseError(controller, error);
    if (this.headers !== undefined) return;
    this.#attempt.isMalformed = this.#receiver.upload?.hasFailed === true || isCallersMistake(error);
    // A request that has had a connection is refused another only after a redirect further in.
    this.#attempt.mayBeRedirected = this.controller !== undefined;
    this.#reject(error);
  }
}
