// A timer that ticks while calls are open, on Node's real clock.
//
// A late tick shows a stall of the event loop that is too short to make any timeout late. The same timer keeps
// the process alive for the waits that need it, which costs far less than a timer for each.

import { openCalls, watchPendingCalls } from "../call/collected-calls.js";
import { hasRealNodeTimers, systemClock } from "./system-clock.js";

const PERIOD_MS = 50;
const STOPPED = Number.NEGATIVE_INFINITY;

export class Heartbeat {
  /** When the next tick is due. */
  dueAt = STOPPED;
  readonly #onLate: (dueAt: number, now: number) => void;
  #timer: NodeJS.Timeout | undefined;
  #era = 0;
  #holders = 0;

  constructor(onLate: (dueAt: number, now: number) => void) {
    this.#onLate = onLate;
  }

  /** Starts the heartbeat, or reports that its tick is overdue. Call it when the time is past `dueAt`. */
  catchUp(now: number): void {
    if (!hasRealNodeTimers()) return;
    // Time that passed under fake timers is no stall.
    if (this.dueAt !== STOPPED && this.#era === systemClock.era) this.#onLate(this.dueAt, now);
    this.#era = systemClock.era;
    this.dueAt = now + PERIOD_MS;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#tick, PERIOD_MS);
    if (this.#holders === 0) this.#timer.unref?.();
  }

  /** Keeps the process alive until `releaseProcess`. */
  holdProcess(): void {
    if (this.#holders++ === 0) this.#timer?.ref?.();
  }

  releaseProcess(): void {
    if (--this.#holders === 0) this.#timer?.unref?.();
  }

  readonly #tick = (): void => {
    watchPendingCalls();
    if (openCalls.count > 0 && hasRealNodeTimers()) {
      this.catchUp(systemClock.now());
    } else {
      this.dueAt = STOPPED;
      this.#timer = undefined;
    }
  };
}
