// One attempt's trip through undici. Its response is held back until the policy has chosen it.

import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import { type BodyListener, type OpenBody, SMALL_BODY_BYTES } from "../body/body.js";
import { DRAIN_MS, isWorthDraining } from "../body/drain.js";
import type { Attempt } from "../call/attempt.js";
import { type Fields, Head } from "./head.js";

type Handler = Dispatcher.DispatchHandler;
export type Controller = Pick<
  Dispatcher.DispatchController,
  "abort" | "pause" | "resume" | "rawHeaders" | "rawTrailers"
>;

const done = Promise.resolve();

/** Is given any attempt's 1xx responses, and the body of the chosen one. */
export interface Receiver {
  readonly handler: Handler;
  readonly paused: boolean;
  inform(controller: Controller, status: number, headers: Fields, message?: string): void;
  write(chunk: Buffer): void;
  end(controller: Controller, trailers: Fields): void;
  fail(error: Error): void;
}

export class UndiciAttempt implements Handler, OpenBody {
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
  #response: Head | undefined;
  #listener: BodyListener | undefined;
  /** Whether the receiver has been given the headers. */
  #isReleased = false;
  /** The chunks that came before the release, or while the receiver was paused. */
  readonly #held: Buffer[] = [];
  #receivedBytes = 0;
  #isSocketPaused = false;
  #drainTimer: NodeJS.Timeout | undefined;
  #ending: { trailers: Fields } | { error: Error } | undefined;

  constructor(attempt: Attempt, receiver: Receiver) {
    attempt.sender = this;
    attempt.mayBeRedirected = true;
    this.#attempt = attempt;
    this.#receiver = receiver;
    this.head = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  /** An upgraded socket is the caller's, and nobody reads the body of a redirect. */
  get isOpen(): boolean {
    const isComplete = this.#ending !== undefined && "trailers" in this.#ending;
    return !isComplete && this.socket === undefined && this.#response?.isRedirect === false;
  }

  get contentType(): string {
    return this.#response?.headers.get("content-type") ?? "";
  }

  handOver(listener: BodyListener | undefined): Head | undefined {
    this.#listener = listener;
    if (this.#ending !== undefined && "error" in this.#ending) listener?.broke(this.#ending.error);
    else if (!this.#isSocketPaused) listener?.startedWaiting();
    return this.#response;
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
    const { headers } = this.#response as Head;
    if (this.socket || this.#receivedBytes > SMALL_BODY_BYTES || !isWorthDraining(headers)) drop();
    else this.#drainTimer ??= setTimeout(drop, DRAIN_MS).unref();
    return done;
  }

  /** Passes on what was held back, and from then on what arrives. */
  release(): void {
    this.#isReleased = true;
    this.flush();
  }

  /** Gives the receiver as much as it takes, and reads on from the socket if it takes all. */
  flush(): void {
    if (!this.#isReleased) return;
    const receiver = this.#receiver;
    const hasBroken = this.#ending !== undefined && "error" in this.#ending;
    while (this.#held.length > 0 && (hasBroken || !receiver.paused))
      receiver.write(this.#held.shift() as Buffer);
    const ending = this.#ending;
    if (ending === undefined) this.#pauseSocket(receiver.paused);
    else if ("error" in ending) receiver.fail(ending.error);
    else if (this.#held.length === 0) receiver.end(this.controller as Controller, ending.trailers);
  }

  /** A small body is read to its end whatever the receiver says, so that its call finishes even if it is never read. */
  #pauseSocket(isUnwanted: boolean): void {
    const pauses = isUnwanted && this.#receivedBytes > SMALL_BODY_BYTES;
    if (pauses === this.#isSocketPaused) return;
    this.#isSocketPaused = pauses;
    if (pauses) {
      this.#listener?.stoppedWaiting();
      this.controller?.pause();
    } else {
      this.#listener?.startedWaiting();
      this.controller?.resume();
    }
  }

  onRequestStart(controller: Controller, context: unknown): void {
    this.controller = controller;
    this.context = context;
    if (this.#ending !== undefined && "error" in this.#ending) controller.abort(this.#ending.error);
  }

  onRequestUpgrade(_: Controller, status: number, headers: Fields, socket: Duplex): void {
    this.socket = socket;
    this.headers = headers;
    if (this.#ending === undefined) this.#answer(status, headers);
    else socket.destroy();
  }

  onBodySent(...args: Parameters<NonNullable<Handler["onBodySent"]>>): void {
    this.#receiver.handler.onBodySent?.(...args);
  }

  onRequestSent(): void {
    (this.#receiver.handler as Partial<UndiciAttempt>).onRequestSent?.();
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
    this.#answer(status, headers);
  }

  #answer(status: number, headers: Fields): void {
    this.#response = new Head(status, headers, this);
    this.#attempt.response = this.#response as unknown as Response;
    this.#attempt.body = this;
    this.#resolve(this.#response);
  }

  onResponseData(_: Controller, chunk: Buffer): void {
    this.#receivedBytes += chunk.length;
    if (!this.#isSocketPaused) this.#listener?.startedWaiting();
    this.#held.push(chunk);
    if (this.#isReleased) this.flush();
    else if (this.#drainTimer === undefined) this.#pauseSocket(true);
    else if (this.#receivedBytes > SMALL_BODY_BYTES) void this.cancel();
  }

  onResponseEnd(_: Controller, trailers: Fields): void {
    this.#ending ??= { trailers };
    clearTimeout(this.#drainTimer);
    this.#listener?.ended();
    this.flush();
  }

  onResponseError(_: unknown, error: Error): void {
    this.#ending ??= { error };
    clearTimeout(this.#drainTimer);
    this.#listener?.broke(error);
    this.flush();
    if (this.headers !== undefined) return;
    // A request that has had a connection is refused another only after a redirect further in.
    this.#attempt.mayBeRedirected = this.controller !== undefined;
    this.#reject(error);
  }
}
