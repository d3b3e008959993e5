// Measures how long an attempt waits for the stream that is its request's body.

import type { Clock } from "../time/clock.js";

export class UploadTimer {
  /** Whether the stream itself broke, as when a gateway's client goes away. */
  hasBroken = false;
  readonly #clock: Clock;
  #waitedMs = 0;
  #waitingSince: number | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async waitFor<Chunk>(next: Promise<Chunk>): Promise<Chunk> {
    const since = this.#clock.now();
    this.#waitingSince = since;
    try {
      return await next;
    } catch (error) {
      this.hasBroken = true;
      throw error;
    } finally {
      this.#waitedMs += this.#clock.now() - since;
      this.#waitingSince = undefined;
    }
  }

  /** The same stream, read only as fast as it is sent. */
  watch(source: ReadableStream): ReadableStream {
    const reader = source.getReader();
    const pull = async (controller: ReadableStreamDefaultController): Promise<void> => {
      const { done, value } = await this.waitFor(reader.read());
      if (done) controller.close();
      else controller.enqueue(value);
    };
    return new ReadableStream({ pull, cancel: (reason) => reader.cancel(reason) }, { highWaterMark: 0 });
  }

  get isWaiting(): boolean {
    return this.#waitingSince !== undefined;
  }

  waitedMs(now: number): number {
    return this.#waitedMs + now - (this.#waitingSince ?? now);
  }
}
