// The clock that a policy is given, and the one that tests move by hand.

import { invalid } from "../errors.js";
import { nodeProcess } from "../runtime.js";

/** A monotonic clock with timers, in milliseconds. */
export interface Clock {
  now(): number;
  /** Calls `fire` once `now()` has reached `at`, in the caller's async context. Gives a function that cancels it. */
  setTimer(at: number, fire: () => void): () => void;
}

interface ManualTimer {
  at: number;
  order: number;
  fire: () => void;
}

// Taken now, and from Node's own module, so that fake timers cannot stall `advance`.
const defer: (callback: () => void) => unknown =
  nodeProcess?.getBuiltinModule?.("node:timers").setImmediate ?? globalThis.setTimeout;

/** Resolves once every promise that can run has run. */
function promisesSettled(): Promise<void> {
  return new Promise((resolve) => defer(resolve));
}

/** A clock for tests. It starts at 0 and moves only in `advance`. */
export class ManualClock implements Clock {
  #now = 0;
  #timersSet = 0;
  /** In the order in which they fire. */
  readonly #timers: ManualTimer[] = [];
  #advancing: Promise<void> = Promise.resolve();

  now(): number {
    return this.#now;
  }

  /** Moves the time forward. Each timer fires at its own time, and its promises run before the next. */
  advance(millis: number): Promise<void> {
    if (!Number.isFinite(millis) || millis < 0) {
      return Promise.reject(
        invalid("the time to advance by", millis, "a finite number of milliseconds from 0"),
      );
    }
    this.#advancing = this.#advancing.then(() => this.#runUntil(this.#now + millis));
    return this.#advancing;
  }

  setTimer(at: number, fire: () => void): () => void {
    const timer: ManualTimer = { at, order: this.#timersSet++, fire };
    let isCancelled = false;
    // A promise's reaction runs in the async context that attached it, not in the one that advances.
    new Promise<void>((resolve) => {
      timer.fire = resolve;
    }).then(() => isCancelled || fire());
    this.#timers.splice(this.#indexOf(timer), 0, timer);
    // A wait of zero needs nobody to move the clock.
    if (at <= this.#now) void this.advance(0);
    return () => {
      isCancelled = true;
      const index = this.#indexOf(timer);
      if (this.#timers[index] === timer) this.#timers.splice(index, 1);
    };
  }

  async #runUntil(end: number): Promise<void> {
    await promisesSettled();
    for (let next = this.#timers[0]; next !== undefined && next.at <= end; next = this.#timers[0]) {
      this.#timers.shift();
      this.#now = Math.max(this.#now, next.at);
      next.fire();
      await promisesSettled();
    }
    this.#now = end;
  }

  #indexOf({ at, order }: ManualTimer): number {
    let low = 0;
    let high = this.#timers.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      const other = this.#timers[middle];
      if (other.at < at || (other.at === at && other.order < order)) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
