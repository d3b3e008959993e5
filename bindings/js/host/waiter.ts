// How a call waits: for a timer of its own, for the shared one, or for a bulkhead slot.

import * as engine from "../generated/engine.js";
import type { Handle } from "./handle.js";
import { stopWatchingForLoss, watchForLoss } from "./lost-calls.js";
import { HEARTBEAT_MS, QUEUE_POLL_MS } from "./orphans.js";
import { requestsAreIsolated } from "./runtime.js";
import { canShareTimer, unwatch, type Watch, watch } from "./shared-timer.js";

export const NEVER = Number.POSITIVE_INFINITY;

/** How to wake each queued call, by its id. */
const wakers: (((value?: unknown) => void) | undefined)[] = [];

/** Wakes the calls for which the policy has a slot. */
export function serveQueue(policy: number): void {
  for (let call = engine.serve(policy); call >= 0; call = engine.serve(policy)) wakers[call]?.();
}

/** Most calls never wait, and so have none. */
export class Waiter {
  /** When its own timer is due. */
  dueAt = NEVER;
  readonly #handle: Handle;
  readonly #id: number;
  readonly #call: { poll(isDue: boolean): void };
  #cancelTimer: (() => void) | undefined;
  #watch: Watch | undefined;
  #isQueued = false;
  #isWatchedForLoss = false;

  constructor(handle: Handle, id: number, call: { poll(isDue: boolean): void }) {
    this.#handle = handle;
    this.#id = id;
    this.#call = call;
  }

  setTimer(wakeAt: number, now: number): void {
    const longest = !requestsAreIsolated ? NEVER : this.#isQueued ? QUEUE_POLL_MS : HEARTBEAT_MS;
    const at = Math.min(wakeAt, now + longest);
    this.dueAt = at;
    if (at === NEVER) this.#isWatchedForLoss ||= watchForLoss(this, this.#handle, this.#id);
    else this.#cancelTimer = this.#handle.clock.setTimer(at, () => this.#call.poll(at === wakeAt));
  }

  /** The promise's reaction runs in this call's async context, not in that of the call which frees the slot. */
  awaitSlot(wakeAt: number, now: number): void {
    const sharesTimer = !this.#isQueued && canShareTimer(this.#handle.clock);
    this.#isQueued = true;
    if (!sharesTimer) this.setTimer(wakeAt, now);
    // One request may not wake another, so there the slot is only set aside, and the timer finds it.
    if (requestsAreIsolated) return;
    new Promise<unknown>((resolve) => {
      wakers[this.#id] = resolve;
      if (sharesTimer) this.#watch = watch(resolve, wakeAt, now);
    }).then(() => this.#call.poll(false));
  }

  stopTimer(): void {
    if (this.#watch !== undefined) unwatch(this.#watch);
    this.#cancelTimer?.();
    this.#watch = this.#cancelTimer = undefined;
    this.dueAt = NEVER;
  }

  leaveQueue(): void {
    if (this.#isQueued) wakers[this.#id] = undefined;
    this.#isQueued = false;
  }

  /** The call is over, and its id may go to another. */
  forget(): void {
    this.leaveQueue();
    if (this.#isWatchedForLoss) stopWatchingForLoss(this);
  }
}
