// One timer for the timeouts of all calls.
//
// Nearly every attempt ends before its timeout, and setting and clearing a timer costs more than the rest
// of the call. So calls wait in a list, and only those that are still in it when the timer fires are told
// to set timers of their own.

import type { Clock } from "./clock.js";
import { nodeProcess, requestsAreIsolated } from "./runtime.js";
import { systemClock } from "./system-clock.js";

const LONGEST_DELAY = 60_000;

// It takes a timer that can be unreferenced. Deno's test runner reports even such a timer, and tests
// drop fake ones, which carry their `clock`.
const isSupported = nodeProcess !== undefined && !("Deno" in globalThis) && !("clock" in setTimeout);
const realSetTimeout = isSupported ? setTimeout : undefined;
const realClearTimeout = clearTimeout;

/** What `notify` is called with. */
export const TIMER_FIRED = Symbol("the shared timer fired");

export interface Watch {
  readonly notify: (fired: typeof TIMER_FIRED) => void;
  previous: Watch | undefined;
  next: Watch | undefined;
}

const shared = {
  last: undefined as Watch | undefined,
  timer: undefined as NodeJS.Timeout | undefined,
  firesAt: Number.POSITIVE_INFINITY,
  era: 0,
};

export function canShareTimer(clock: Clock): boolean {
  return clock === systemClock && setTimeout === realSetTimeout && !requestsAreIsolated;
}

/** Calls `notify` no later than `at`, and perhaps much sooner. */
export function watch(notify: Watch["notify"], at: number, now: number): Watch {
  const previous = shared.last;
  const entry: Watch = { notify, previous, next: undefined };
  shared.last = entry;
  if (previous !== undefined) previous.next = entry;
  if (at < shared.firesAt || shared.era !== systemClock.era) arm(at, now);
  else if (previous === undefined) shared.timer?.ref?.();
  return entry;
}

/** It does nothing once the entry has been notified. */
export function unwatch(entry: Watch): void {
  const { previous, next } = entry;
  // An entry that has grown old would keep all later ones from being collected young.
  entry.previous = entry.next = undefined;
  if (previous !== undefined) previous.next = next;
  if (next !== undefined) {
    next.previous = previous;
  } else if (shared.last === entry) {
    shared.last = previous;
    // An idle timer must not keep the process alive.
    if (previous === undefined) shared.timer?.unref?.();
  }
}

function arm(at: number, now: number): void {
  const delay = Math.max(Math.min(at - now, shared.firesAt - now, LONGEST_DELAY), 0);
  realClearTimeout(shared.timer);
  shared.timer = setTimeout(notifyAll, delay);
  shared.firesAt = now + delay;
  shared.era = systemClock.era;
}

function notifyAll(): void {
  const entries: Watch[] = [];
  for (let entry = shared.last; entry !== undefined; entry = entry.previous) entries.push(entry);
  shared.last = shared.timer = undefined;
  shared.firesAt = Number.POSITIVE_INFINITY;
  for (const entry of entries.reverse()) {
    entry.previous = entry.next = undefined;
    entry.notify(TIMER_FIRED);
  }
}
