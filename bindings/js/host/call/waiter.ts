// How a call waits: for a timer of its own, for the shared one, or until the engine names it.

import * as engine from "../../generated/engine.js";
import type { Handle } from "../handle.js";
import { requestsAreIsolated } from "../runtime.js";
import type { Listing } from "../time/timers.js";
import { QUEUE_POLL_MS, SIGN_OF_LIFE_MS, SLEEP_POLL_MS } from "./dead-requests.js";

export const NEVER = Number.POSITIVE_INFINITY;

/** By id, the calls that sleep or are queued. */
const sleepers: (Waiter | undefined)[] = [];

/** Wakes the calls whose wait the engine has ended, as with a slot. */
export function wakeServed(policy: number): void {
  for (let id = engine.nextToWake(policy); id >= 0; id = engine.nextToWake(policy)) sleepers[id]?.wake?.();
}

/** The policies whose sleeping calls are about to be woken. One pass serves all the keys of a registry that drains. */
const toWake = new Set<number>();

/** Wakes every sleeping call of a policy, so that each asks the engine again. */
export function wakeAll(handle: Handle): void {
  if (toWake.size === 0) void Promise.resolve().then(wakeListed);
  toWake.add(handle.id);
}

function wakeListed(): void {
  for (const sleeper of sleepers) if (sleeper && toWake.has(sleeper.handle.id)) sleeper.wake?.();
  toWake.clear();
}

interface Pollable {
  poll(isDue: boolean): void;
}

/** Most calls never wait, and so have none. */
export class Waiter {
  readonly handle: Handle;
  /** When its own timer is due. */
  dueAt = NEVER;
  /** Polls a sleeping call soon. */
  wake: ((value?: unknown) => void) | undefined = undefined;
  readonly #id: number;
  readonly #call: Pollable;
  #cancelTimer: (() => void) | undefined = undefined;
  #listing: Listing | undefined = undefined;
  #holdsProcess = false;
  #hasQueued = false;

  constructor(handle: Handle, id: number, call: Pollable) {
    this.handle = handle;
    this.#id = id;
    this.#call = call;
  }

  /** Polls the call at `wakeAt`; where requests are isolated, after `longestMs` at the latest. */
  setTimer(wakeAt: number, now: number, longestMs = SIGN_OF_LIFE_MS): void {
    const at = requestsAreIsolated ? Math.min(wakeAt, now + longestMs) : wakeAt;
    this.dueAt = at;
    if (at !== NEVER) this.#cancelTimer = this.handle.timers.set(at, () => this.#call.poll(at === wakeAt));
  }

  /** As `setTimer`, for a call that has no attempt running and may be woken sooner. */
  sleep(isQueued: boolean, wakeAt: number, now: number): void {
    // One request may not wake another, so there a slot is only set aside, and the timer finds it.
    if (requestsAreIsolated) {
      this.setTimer(wakeAt, now, isQueued ? QUEUE_POLL_MS : SLEEP_POLL_MS);
      return;
    }
    // The promise's reaction runs in this call's async context, not in that of the call which wakes it.
    const woken = new Promise<unknown>((resolve) => {
      this.wake = resolve;
    });
    void woken.then(() => this.#call.poll(false));
    while (sleepers.length < this.#id) sleepers.push(undefined);
    sleepers[this.#id] = this;

    const { timers } = this.handle;
    if (wakeAt === NEVER) {
      this.#holdsProcess = true;
      timers.holdProcess();
    } else if (isQueued && !this.#hasQueued && timers.canShare) {
      this.#hasQueued = true;
      this.#listing = timers.list(this.wake as Listing["notify"], wakeAt);
    } else {
      this.setTimer(wakeAt, now);
    }
  }

  stop(): void {
    const { timers } = this.handle;
    if (this.wake !== undefined) sleepers[this.#id] = undefined;
    if (this.#listing !== undefined) timers.unlist(this.#listing);
    if (this.#holdsProcess) timers.releaseProcess();
    this.#cancelTimer?.();
    this.wake = undefined;
    this.#listing = undefined;
    this.#holdsProcess = false;
    this.#cancelTimer = undefined;
    this.dueAt = NEVER;
  }
}
