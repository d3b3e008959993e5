// Watches a request and its response in node:http, on behalf of the call that guards them.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { BodyListener, OpenBody } from "../body/body.js";
import type { Attempt } from "../call/attempt.js";
import type { DirectSignal, Follower } from "../call/signals.js";
import type { Clock } from "../time/clock.js";

/** How long the route has waited for the client's body, which is the client's slowness and not the route's. */
function uploadOf(request: IncomingMessage, clock: Clock): Attempt["upload"] {
  const { headers } = request;
  if (request.complete || !(Number(headers["content-length"]) > 0 || headers["transfer-encoding"]))
    return undefined;
  const startedAt = clock.now();
  let waitedMs = 0;
  request.once("end", () => {
    waitedMs = clock.now() - startedAt;
  });
  // A full buffer means that the route is not reading.
  const isWaiting = (): boolean =>
    !request.complete && request.readableLength < request.readableHighWaterMark;
  return {
    hasBroken: false,
    get isWaiting() {
      return isWaiting();
    },
    waitedMs: (now) => (isWaiting() ? now - startedAt : waitedMs),
  };
}

/** It is the call's signal, which is aborted when the client leaves, and the body of its answer. */
export class NodeExchange implements DirectSignal, OpenBody {
  readonly isDirect = true;
  aborted: boolean;
  reason: unknown;
  contentType = "";
  /** Is told if the route destroys its response before it has answered. */
  onBroken: ((error: unknown) => void) | undefined;
  readonly #request: IncomingMessage;
  readonly #response: ServerResponse;
  #follower: Follower | undefined;
  #listener: BodyListener | undefined;

  constructor(request: IncomingMessage, response: ServerResponse) {
    this.#request = request;
    this.#response = response;
    this.aborted = response.destroyed === true;
    response.once("close", () => this.#closed());
  }

  /** Tells the attempt of the two bodies. */
  attach(attempt: Attempt, clock: Clock): void {
    attempt.upload = uploadOf(this.#request, clock);
    attempt.body = this;
  }

  addEventListener(_: "abort", follower: Follower): void {
    this.#follower = follower;
  }

  get isOpen(): boolean {
    return !this.#response.writableEnded && !this.#response.destroyed;
  }

  handOver(listener: BodyListener | undefined): this {
    if (listener === undefined) return this;
    const response = this.#response;
    const { write } = response;
    this.#listener = listener;
    response.write = (...args: unknown[]): boolean => {
      const hasRoom: boolean = Reflect.apply(write, response, args);
      if (hasRoom) listener.startedWaiting();
      else listener.stoppedWaiting();
      return hasRoom;
    };
    response.on("drain", () => listener.startedWaiting());
    // From here on only the client is waited for.
    response.once("prefinish", () => listener.ended());
    if (!response.writableNeedDrain) listener.startedWaiting();
    return this;
  }

  /** Cuts off a response whose route has stalled. */
  abort(): void {
    this.#response.destroy();
  }

  #closed(): void {
    const { writableEnded, errored } = this.#response;
    if (writableEnded) {
      this.#listener?.ended();
    } else if (errored) {
      this.#listener?.broke(errored);
      this.onBroken?.(errored);
    } else {
      this.aborted = true;
      this.reason = new DOMException("the client went away", "AbortError");
      this.#follower?.abort(this.reason);
    }
  }
}
