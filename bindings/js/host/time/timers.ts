// The time and the timers of all calls on one clock.
//
// Nearly every attempt ends before its timeout, and setting and clearing a timer costs more than the rest of
// the call. So calls wait in a list under one shared timer, and only those that are still in the list when it
// fires are told to set timers of their own.

import { requestsAreIsolated } from "../runtime.js";
import type { Clock } from "./clock.js";
import { Heartbeat } from "./heartbeat.js";
import { hasRealNodeTimers, systemClock } from "./system-clock.js";

const UNARMED = Number.POSITIVE_INFINITY;
/** Every event loop runs timers this late, so the engine is not told. */
const USUAL_LATENESS_MS = 10;
const LATE_TIMERS_KEPT = 16;

/** What a listed call's `notify` is called with. */
export const TIMER_FIRED = Symbol("the shared timer fired");

/** A call's place in the shared timer's list. */
export interface Listing {
  readonly notify: (fired: typeof TIMER_FIRED) => void;
  previous: Listing | undefined;
  next: Listing | undefined;
}

export interface LateTimer {
  readonly dueAt: number;
  readonly firedAt: number;
}

const timersByClock = new WeakMap<Clock, Timers>();

export class Timers {
  /** How many timers have fired late, each of which may show a stall of this process. */
  lateCount = 0;
  readonly #late: LateTimer[] = [];
  readonly #clock: Clock;
  /** Only the system clock has one. */
  readonly #heartbeat: Heartbeat | undefined;
  #last: Listing | undefined = undefined;
  #firesAt = UNARMED;
  #armedInEra = 0;
  #cancelShared: (() => void) | undefined = undefined;

  static of(clock: Clock): Timers {
    let timers = timersByClock.get(clock);
    if (timers === undefined) {
      timers = new Timers(clock);
      timersByClock.set(clock, timers);
    }
    return timers;
  }

  private constructor(clock: Clock) {
    this.#clock = clock;
    if (clock === systemClock)
      this.#heartbeat = new Heartbeat((dueAt, now) => this.#noteLateness(dueAt, now));
  }

  /** The time, for an open call. It brings `lateCount` up to date. */
  now(): number {
    const now = this.#clock.now();
    const heartbeat = this.#heartbeat;
    if (heartbeat !== undefined && now > heartbeat.dueAt) heartbeat.catchUp(now);
    return now;
  }

  /** The timers that have fired late since `lateCount` was `count`, or the last few of them. */
  lateSince(count: number): LateTimer[] {
    return this.#late.slice(count - this.lateCount);
  }

  /** Whether a heartbeat ticks while calls are open. */
  get hasHeartbeat(): boolean {
    return this.#heartbeat !== undefined && hasRealNodeTimers();
  }

  /** Sets a timer for one call. Gives the function that cancels it. */
  set(at: number, fire: () => void): () => void {
    return this.#clock.setTimer(at, () => this.#fire(at, fire));
  }

  /** As `set`, but Node may exit before it fires unless something calls `holdProcess`. */
  setInBackground(at: number, fire: () => void): () => void {
    if (!this.hasHeartbeat) return this.set(at, fire);
    return systemClock.setTimer(at, () => this.#fire(at, fire), false);
  }

  holdProcess(): void {
    this.#heartbeat?.holdProcess();
  }

  releaseProcess(): void {
    this.#heartbeat?.releaseProcess();
  }

  /** A test runner may drop a fake timer, and a request that ends drops its own: others must not rely on either. */
  get canShare(): boolean {
    return !requestsAreIsolated && (this.#heartbeat === undefined || hasRealNodeTimers());
  }

  /** Puts a call under the shared timer, which calls `notify` no later than `at`, and perhaps much sooner. */
  list(notify: Listing["notify"], at: number): Listing {
    const previous = this.#last;
    const listing: Listing = { notify, previous, next: undefined };
    this.#last = listing;
    if (previous === undefined) this.holdProcess();
    else previous.next = listing;
    if (at < this.#firesAt || this.#armedInEra !== systemClock.era) this.#arm(at);
    return listing;
  }

  /** It does nothing once the call has been notified. */
  unlist(listing: Listing): void {
    const { previous, next } = listing;
    // A listing that has grown old would keep all later ones from being collected young.
    listing.previous = undefined;
    listing.next = undefined;
    if (previous !== undefined) previous.next = next;
    if (next !== undefined) {
      next.previous = previous;
    } else if (this.#last === listing) {
      this.#last = previous;
      if (previous === undefined) this.#becomeIdle();
    }
  }

  /** The system's timer stays armed for the next call. Any other clock's might keep the process alive. */
  #becomeIdle(): void {
    if (this.#heartbeat === undefined) this.#disarm();
    else this.#heartbeat.releaseProcess();
  }

  #arm(at: number): void {
    const firesAt = Math.min(at, this.#firesAt);
    this.#disarm();
    this.#cancelShared = this.setInBackground(firesAt, () => this.#notifyAll());
    this.#firesAt = firesAt;
    this.#armedInEra = systemClock.era;
  }

  #disarm(): void {
    this.#cancelShared?.();
    this.#cancelShared = undefined;
    this.#firesAt = UNARMED;
  }

  #notifyAll(): void {
    const listings: Listing[] = [];
    for (let listing = this.#last; listing !== undefined; listing = listing.previous) listings.push(listing);
    this.#disarm();
    for (const listing of listings.reverse()) {
      this.unlist(listing);
      listing.notify(TIMER_FIRED);
    }
  }

  #fire(dueAt: number, fire: () => void): void {
    this.#noteLateness(dueAt, this.#clock.now());
    fire();
  }

  #noteLateness(dueAt: number, firedAt: number): void {
    if (firedAt - dueAt < USUAL_LATENESS_MS) return;
    // One stall makes many timers late, and the one that was due first shows the most of it.
    const last = this.#late.at(-1);
    if (last !== undefined && dueAt >= last.dueAt && firedAt - last.firedAt < USUAL_LATENESS_MS) return;
    if (this.#late.push({ dueAt, firedAt }) > LATE_TIMERS_KEPT) this.#late.shift();
    this.lateCount++;
  }
}
