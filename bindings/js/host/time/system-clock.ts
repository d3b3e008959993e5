// The real clock. It also follows the fake timers of test runners, which come and go after import.

import { nodeProcess } from "../runtime.js";
import type { Clock } from "./clock.js";

/** `setTimeout` fires at once for any longer delay. */
const LONGEST_DELAY = 2 ** 31 - 1;
/** Real timers count whole milliseconds, so they can be this much ahead of the clock. */
const TIMER_GRAIN = 2;
/** Rounding must not turn a wait of 100 ms into one of 101. */
const EPSILON = 0.001;

// `hrtime` is faster than `performance`, whose first use also costs Node 2 ms.
const hasHrtime = typeof nodeProcess?.hrtime === "function";

function readSource(): number {
  if (!hasHrtime) return performance.now();
  const time = (nodeProcess as NodeJS.Process).hrtime();
  return time[0] * 1e3 + time[1] / 1e6;
}

// Deno's test runner reports even a timer that is unreferenced. Fake timers carry their `clock`.
const hasNodeTimers = nodeProcess !== undefined && !("Deno" in globalThis) && !("clock" in setTimeout);
const realSetTimeout = hasNodeTimers ? setTimeout : undefined;

/** Whether `setTimeout` is Node's own, whose timers can be left armed without keeping the process alive. */
export function hasRealNodeTimers(): boolean {
  return setTimeout === realSetTimeout;
}

class SystemClock implements Clock {
  /** Counts the times that the timers were swapped. Between two, the clock may have jumped. */
  era = 0;
  #timers: unknown;
  #offset = 0.5;
  #latest = 0.5;

  now(): number {
    if (setTimeout !== this.#timers) this.#followNewTimers();
    const now = readSource() + this.#offset;
    this.#latest = now;
    return now;
  }

  /** Fake timers bring a clock of their own, so the time goes on from the last reading. */
  #followNewTimers(): void {
    this.#timers = setTimeout;
    this.era++;
    this.#offset = this.#latest - readSource();
  }

  setTimer(at: number, fire: () => void, holdsProcess = true): () => void {
    const now = this.now();
    // The shortest `setTimeout` takes a millisecond.
    if (at <= now + EPSILON && nodeProcess !== undefined && globalThis.setImmediate) {
      const immediate = globalThis.setImmediate(fire);
      const clear = globalThis.clearImmediate;
      return () => clear(immediate);
    }
    const clear = clearTimeout;
    let timer: ReturnType<typeof setTimeout>;
    const arm = (now: number): void => {
      const delay = Math.min(Math.max(Math.ceil(at - now - EPSILON), 0), LONGEST_DELAY);
      timer = setTimeout(() => {
        const firedAt = this.#catchUpTo(now + delay);
        if (firedAt + EPSILON >= at) fire();
        else arm(firedAt);
      }, delay);
      if (!holdsProcess) timer.unref?.();
    };
    arm(now);
    return () => clear(timer);
  }

  /** A timer that fires far too early is a fake one that came without a fake clock, so the clock jumps to it. */
  #catchUpTo(due: number): number {
    const behind = due - this.now();
    if (behind > TIMER_GRAIN) this.#offset += behind;
    return behind > TIMER_GRAIN ? this.now() : this.#latest;
  }
}

export const systemClock: SystemClock = new SystemClock();
