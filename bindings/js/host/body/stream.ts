// `policy.stream`: an attempt lasts until the first item, and the other items are its body.

import type { Attempt, Sender } from "../call/attempt.js";
import { statusError } from "../call/failure.js";
import { invalid } from "../errors.js";
import { discard, responseIn, statusOf } from "../outcome/responses.js";
import type { AttemptContext } from "../types.js";
import type { BodyListener, OpenBody } from "./body.js";
import { errorInItem, isPreamble } from "./stream-items.js";

/** A stream may say that it starts only so often before that counts as an item. */
const MAX_PREAMBLE = 2;
const DONE: IteratorResult<never> = Object.freeze({ done: true, value: undefined });
const ignore = (): void => {};

/** The kinds of stream that can be stopped while a read is pending, which an iterator's `return` cannot do. */
interface Source extends Partial<AsyncIterable<unknown>> {
  getReader?(): ReadableStreamDefaultReader;
  on?(event: "error", listener: () => void): unknown;
  /** A gRPC call's. */
  cancel?(): unknown;
  destroy?(): unknown;
  /** The streams of openai and Anthropic have one. */
  controller?: { abort?(): void };
}

interface PendingRead {
  resolve(result: IteratorResult<unknown>): void;
  reject(error: unknown): void;
}

function iteratorOf(source: Source): AsyncIterator<unknown> {
  if (typeof source?.getReader === "function") {
    const reader = source.getReader();
    return {
      next: () => reader.read() as Promise<IteratorResult<unknown>>,
      return: () => reader.cancel().then(() => DONE),
    };
  }
  const iterate = source?.[Symbol.asyncIterator];
  if (typeof iterate === "function") return iterate.call(source);
  void discard(source);
  throw invalid("the result of the work", source, "an async iterable");
}

/** Reads one attempt's stream. */
class Items implements OpenBody {
  readonly contentType = undefined;
  readonly #attempt: Attempt;
  readonly #source: Source;
  readonly #iterator: AsyncIterator<unknown>;
  /** The first item, and any preamble before it. */
  #held: unknown[] = [];
  readonly #reads: PendingRead[] = [];
  #listener: BodyListener | undefined;
  /** The first error that was passed on as an item. It is judged when the stream ends. */
  #carriedError: Error | undefined;
  #isOver = false;
  /** The error that the reader has yet to be given. */
  #fault: { error: unknown } | undefined;

  constructor(source: Source, attempt: Attempt) {
    this.#attempt = attempt;
    this.#source = source;
    this.#iterator = iteratorOf(source);
  }

  get isOpen(): boolean {
    return !this.#isOver;
  }

  async readFirst(): Promise<unknown> {
    for (;;) {
      const { done, value } = await this.#read();
      if (done) return undefined;
      const error = errorInItem(value);
      if (error !== undefined) {
        this.abort(error);
        throw error;
      }
      if (this.#held.push(value) > MAX_PREAMBLE || !isPreamble(value)) return value;
    }
  }

  handOver(listener: BodyListener | undefined): AsyncIterableIterator<unknown> {
    this.#listener = listener;
    const items: AsyncIterableIterator<unknown> = {
      next: () =>
        this.#held.length > 0 ? Promise.resolve({ done: false, value: this.#held.shift() }) : this.#read(),
      return: () => this.#leave(),
      [Symbol.asyncIterator]: () => items,
    };
    return items;
  }

  abort(reason: unknown): void {
    if (this.#isOver) return;
    this.#held = [];
    this.#finish({ error: reason });
    void this.#stopWork(reason);
  }

  #read(): Promise<IteratorResult<unknown>> {
    return new Promise((resolve, reject) => {
      const isFirstInLine = this.#reads.push({ resolve, reject }) === 1;
      if (this.#isOver) this.#settleReads();
      else if (isFirstInLine) this.#askSource();
    });
  }

  #askSource(): void {
    this.#listener?.startedWaiting();
    try {
      Promise.resolve(this.#iterator.next()).then(this.#receive, this.#break);
    } catch (error) {
      this.#break(error);
    }
  }

  readonly #receive = (result: IteratorResult<unknown>): void => {
    if (this.#isOver) return;
    try {
      if (result.done) {
        this.#finish(undefined);
        this.#reportEnd("ended");
        return;
      }
      this.#carriedError ??= errorInItem(result.value);
    } catch (error) {
      this.#break(error);
      return;
    }
    this.#reads.shift()?.resolve(result);
    if (this.#reads.length > 0) this.#askSource();
    else this.#listener?.stoppedWaiting();
  };

  readonly #break = (error: unknown): void => {
    if (this.#isOver) return;
    this.#finish({ error });
    this.#listener?.broke(error);
  };

  async #leave(): Promise<IteratorResult<never>> {
    this.#held = [];
    this.#fault = undefined;
    if (this.#isOver) return DONE;
    const isReading = this.#reads.length > 0;
    this.#finish(undefined);
    this.#reportEnd("left");
    const stopped = this.#stopWork(new DOMException("the stream's reader has left", "AbortError"));
    // A generator runs its `finally` only after the read that is pending, which may never end.
    if (!isReading) await stopped;
    return DONE;
  }

  #reportEnd(how: "ended" | "left"): void {
    if (this.#carriedError === undefined) this.#listener?.[how]();
    else this.#listener?.broke(this.#carriedError);
  }

  #finish(fault: { error: unknown } | undefined): void {
    this.#isOver = true;
    this.#fault = fault;
    this.#settleReads();
  }

  /** As with a generator, one read gets the error and the later ones get the end. */
  #settleReads(): void {
    for (const read of this.#reads.splice(0)) {
      if (this.#fault === undefined) read.resolve(DONE);
      else read.reject(this.#fault.error);
      this.#fault = undefined;
    }
  }

  async #stopWork(reason: unknown): Promise<void> {
    const source = this.#source;
    try {
      // A Node stream reports its own abort as an error, which would end the process if nobody listened.
      source.on?.("error", ignore);
      this.#attempt.controller.abort(reason);
      source.controller?.abort?.();
      if (source.on !== undefined) source.cancel?.();
      source.destroy?.();
      await this.#iterator.return?.();
    } catch {
      // The reader has left or has its error, so nobody is there to hear of a failed clean-up.
    }
  }
}

export class StreamWork implements Sender {
  readonly mayOutliveAbort = true;
  readonly #open: (context: AttemptContext) => unknown;

  constructor(open: (context: AttemptContext) => unknown) {
    this.#open = open;
  }

  /** Gives the first item, and makes the rest the attempt's body. */
  async send(attempt: Attempt): Promise<unknown> {
    const source = await this.#open(attempt.context());
    // node:http's response is a stream too, but the body of a bad status is not what the caller asked for.
    const response = responseIn(source);
    const status = statusOf(response);
    if (status >= 400) throw Object.assign(statusError(status), { response });
    const items = new Items(source as Source, attempt);
    attempt.body = items;
    if (attempt.wasAborted) items.abort(attempt.signal.reason);
    return items.readFirst();
  }
}
