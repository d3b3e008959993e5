// What a call and the body of its answer know of each other. fetch, undici and `policy.stream` each have a body.

export { SMALL_BODY_BYTES } from "../../generated/constants.js";

/** Is told how a body fares. Once the body has ended in any way, it ignores what follows. */
export interface BodyListener {
  /** The upstream's next bytes are wanted. */
  startedWaiting(): void;
  /** They have come, and no more are wanted until the reader asks. */
  stoppedWaiting(): void;
  ended(): void;
  broke(error: unknown): void;
  /** The reader wants no more of it. */
  left(): void;
}

/** The rest of an answer, after its headers or its first item. */
export interface OpenBody {
  /** False if there is nothing left to watch. */
  readonly isOpen: boolean;
  /** An HTTP response's, which may be empty. It is undefined for the items of `policy.stream`. */
  readonly contentType: string | undefined;
  /** Gives what the caller gets. There is no listener if the call has already finished. */
  handOver(listener: BodyListener | undefined): unknown;
  /** Stops the upstream's work, and gives the reader this error. */
  abort(reason: unknown): void;
}
