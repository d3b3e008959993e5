// Waking a call at a time.
//
// Nearly every attempt ends before its timeout, and setting and clearing a timer costs more than the rest
// of the call. So on Node, timeouts wait in a list behind one timer. Only those that are still there when
// it fires get timers of their own.

import type { AsyncResource } from "node:async_hooks";
import type { Clock } from "./clock.js";
import { nodeProcess, requestsAreIsolated } from "./runtime.js";
import { systemClock } from "./system-clock.js";

const realSetTimeout = globalThis.setTimeout;
const realClearTimeout = globalThis.clearTimeout;
const LONGEST_SHARED_DELAY = 60_000;

/** Without it, a shared timer would run every call in the AsyncLocalStorage context of the one that set it. */
const Resource: typeof AsyncResource | undefined =
  // Deno's test runner reports a timer that outlives a test, even an unreferenced one.
  "Deno" in globalThis ? undefined : nodeProcess?.getBuiltinModule?.("node:async_hooks").AsyncResource;

const shared: { last: Alarm | undefined; timer: NodeJS.Timeout | undefined; firesAt: number } = {
  last: undefined,
  timer: undefined,
  firesAt: Number.POSITIVE_INFINITY,
};

/** Something that can be woken once, at one time. */
export abstract class Alarm {
  #at = Number.POSITIVE_INFINITY;
  #cancelTimer: (() => void) | undefined;
  /** Set while it is in the shared list. */
  #context: AsyncResource | undefined;
  #previous: Alarm | undefined;
  #next: Alarm | undefined;

  protected abstract ring(): void;

  /** For a time that is expected to come, such as the end of a backoff. */
  protected setAlarm(clock: Clock, at: number): void {
    this.#at = at;
    if (at === Number.POSITIVE_INFINITY) return;
    this.#cancelTimer = clock.setTimer(at, () => {
      this.#cancelTimer = undefined;
      this.ring();
    });
  }

  /** For a time that will most likely be cancelled. */
  protected setTimeoutAlarm(clock: Clock, at: number, now: number): void {
    if (
      Resource === undefined ||
      clock !== systemClock ||
      setTimeout !== realSetTimeout ||
      requestsAreIsolated
    ) {
      this.setAlarm(clock, at);
      return;
    }
    this.#at = at;
    this.#context = new Resource("tripline");
    const { last } = shared;
    this.#previous = last;
    shared.last = this;
    if (last !== undefined) last.#next = this;
    if (at < shared.firesAt) {
      const delay = Math.min(at - now, LONGEST_SHARED_DELAY);
      realClearTimeout(shared.timer);
      shared.timer = realSetTimeout(Alarm.#handOutTimers, delay);
      shared.firesAt = now + delay;
    } else if (last === undefined) {
      shared.timer?.ref?.();
    }
  }

  protected clearAlarm(): void {
    if (this.#context !== undefined) {
      this.#leaveList();
    } else if (this.#cancelTimer !== undefined) {
      this.#cancelTimer();
      this.#cancelTimer = undefined;
    }
  }

  protected get alarmTime(): number {
    return this.#at;
  }

  #leaveList(): void {
    const previous = this.#previous;
    const next = this.#next;
    if (previous !== undefined) previous.#next = next;
    if (next !== undefined) next.#previous = previous;
    else shared.last = previous;
    this.#context = this.#previous = this.#next = undefined;
    // An idle timer must not keep the process alive.
    if (shared.last === undefined) shared.timer?.unref?.();
  }

  static #handOutTimers(): void {
    shared.timer = undefined;
    shared.firesAt = Number.POSITIVE_INFINITY;
    const alarms: Alarm[] = [];
    for (let alarm = shared.last; alarm !== undefined; alarm = alarm.#previous) alarms.push(alarm);
    for (const alarm of alarms.reverse()) {
      const context = alarm.#context as AsyncResource;
      alarm.#leaveList();
      context.runInAsyncScope(() => alarm.setAlarm(systemClock, alarm.#at));
    }
  }
}
