// Owns one policy in the engine, and does what the engine asks for after an input.

import * as engine from "../generated/engine.js";
import { openCalls } from "./call/collected-calls.js";
import { type Failure, readFailure, toError } from "./call/failure.js";
import { wakeAll, wakeServed } from "./call/waiter.js";
import { ResilienceError } from "./errors.js";
import { type EventSource, Listeners } from "./events.js";
import { watchRequests } from "./outcome/channels.js";
import type { Clock } from "./time/clock.js";
import { systemClock } from "./time/system-clock.js";
import { Timers } from "./time/timers.js";
import type { Classifier, PolicyOptions } from "./types.js";

const FREED = -1;

/** Frees the policies that were dropped without `dispose`. */
let collected: FinalizationRegistry<number> | undefined;
let unseeded = 0;

/** Where a policy starts: its seed, and the time on its clock. */
export function origin({ seed, clock = systemClock }: PolicyOptions): [seed: number, now: number] {
  const now = clock.now();
  // This lasts only until the first use, when a random seed may be drawn in every runtime.
  return [seed ?? Date.now() + ++unseeded / 1024, now];
}

/** Frees the engine's policy `id` once `holder` has been collected. With no id, it calls that off. */
export function freeWhenCollected(holder: object, id: number | undefined): void {
  if (typeof FinalizationRegistry === "undefined") return;
  collected ??= new FinalizationRegistry(engine.destroy);
  if (id === undefined) collected.unregister(holder);
  else collected.register(holder, id, holder);
}

/** One target of a fail-over. */
export interface Target {
  readonly name: string;
  readonly value: unknown;
  readonly handle: Handle;
}

/** What keeps a handle's policy in the engine: the handle itself, or a registry. */
export interface Owner {
  readonly key?: string | undefined;
  /** Gives the `Listeners` that the handle's policy is to have. */
  listenersFor(handle: Handle): Listeners;
  noteFirstCall?(): void;
  /** The handle has no more use for its id. */
  free(handle: Handle): void;
  /** The user has disposed the policy. Calls may still be in flight. */
  dispose?(): void;
}

const STANDALONE: Owner = {
  listenersFor: (handle) => new Listeners(handle, undefined),
  free(handle) {
    freeWhenCollected(handle, undefined);
    engine.destroy(handle.id);
  },
};

export class Handle {
  readonly name: string;
  readonly key: string | undefined;
  readonly clock: Clock;
  readonly timers: Timers;
  readonly classify: Classifier | undefined;
  /** The policy's place in the engine. Another policy may get it once this one is freed. */
  id = FREED;
  /** How often it was freed. What was granted before that means nothing to the policy that is revived. */
  timesFreed = 0;
  listeners: Listeners | undefined = undefined;
  /** The last failure's message, which an open breaker gives over and over. */
  lastMessage: { key: number; text: string } | undefined = undefined;
  owner: Owner;
  /** The calls that have begun and not finished, their bodies included. */
  callsInFlight = 0;
  /** How many fail-overs have it as a target. The engine keeps its id for as long. */
  pins = 0;
  /** The `lateCount` of the timers when the engine was last told of late ones. */
  #lateCount: number;
  /** Are called when the last call has finished. */
  #whenIdle: Set<() => void> | undefined = undefined;
  readonly #needsSeed: boolean;
  #status: "unused" | "ready" | "released" | "disposed" = "unused";
  #revive: ((handle: Handle) => number) | undefined;

  constructor(id: number, name: string, options: PolicyOptions, owner = STANDALONE) {
    this.id = id;
    watchRequests();
    this.name = name;
    this.key = owner.key;
    this.owner = owner;
    this.clock = options.clock ?? systemClock;
    this.timers = Timers.of(this.clock);
    this.#lateCount = this.timers.lateCount;
    this.classify = options.classify;
    this.#needsSeed = options.seed === undefined;
    if (owner !== STANDALONE) return;
    if (options.logger !== undefined) {
      this.listeners = new Listeners(this, options.logger);
      this.listeners.subscribe(id);
    }
    freeWhenCollected(this, id);
  }

  /** The name with the key, for messages: `search[tenant-7]`. */
  get label(): string {
    return this.key === undefined ? this.name : `${this.name}[${this.key}]`;
  }

  get isFreed(): boolean {
    return this.id === FREED;
  }

  get isDisposed(): boolean {
    return this.#status === "disposed";
  }

  get isBusy(): boolean {
    return this.callsInFlight > 0;
  }

  /** Whether the engine's policy must stay. */
  get isNeeded(): boolean {
    return this.isBusy || this.pins > 0;
  }

  /** The handle whose listeners and metrics hear of the call that the engine's last step concerns. */
  get reporter(): Handle {
    return this;
  }

  /** In a fail-over, the target that the engine's last step concerns. */
  stepTarget(): Target | undefined {
    return undefined;
  }

  /** Adds what a fail-over knows of the failure of the engine's last step. */
  explain(failure: Failure): Failure {
    return failure;
  }

  unpin(): void {
    this.pins--;
    if (this.isDisposed || this.#status === "released") this.#free();
  }

  /** The id, for reading or steering the policy. It throws if the policy is disposed. */
  liveId(): number {
    if (this.isDisposed) {
      const { name: policy, key } = this;
      const details = {
        code: "SERVICE_UNAVAILABLE",
        policy,
        key,
        attempts: 0,
        mayHaveExecuted: false,
      } as const;
      throw new ResilienceError(`the policy ${JSON.stringify(policy)} is disposed`, details);
    }
    if (this.#status === "released" && this.isFreed) {
      this.id = (this.#revive as (handle: Handle) => number)(this);
      this.#status = "ready";
    }
    return this.id;
  }

  /** The id, for a call, which may need randomness. */
  seededId(): number {
    if (this.#status === "ready") return this.id;
    if (this.#status === "unused") {
      if (this.#needsSeed) engine.reseed(this.id, Math.random());
      this.#status = "ready";
      this.owner.noteFirstCall?.();
    }
    return this.liveId();
  }

  /** The time, for an input to a call. The engine first hears of any timer that was late. */
  now(): number {
    const now = this.timers.now();
    if (this.#lateCount !== this.timers.lateCount) this.noteLateTimers();
    return now;
  }

  protected noteLateTimers(): void {
    for (const late of this.timers.lateSince(this.#lateCount))
      engine.noteTimer(this.id, late.dueAt, late.firedAt);
    this.#lateCount = this.timers.lateCount;
  }

  /** Delivers events and wakes waiters. Call it after any input that may have left either. */
  attend(source?: EventSource): void {
    if (this.isFreed) return;
    wakeServed(this.id);
    if (!engine.hasEvents(this.id)) return;
    this.listeners ??= this.owner.listenersFor(this);
    this.listeners.deliver(this.id, source);
  }

  /** Adds a listener, and gives the function that removes it. */
  on(name: string, listener: (event: never) => unknown): () => void {
    const id = this.liveId();
    this.listeners ??= this.owner.listenersFor(this);
    const subscription = this.listeners.own.add(name, listener);
    this.listeners.subscribe(id);
    return () => {
      this.listeners?.own.remove(subscription);
      this.listeners?.subscribe(this.id);
    };
  }

  /** Gives the function that frees the slot of work that timed out. Call it once. */
  releaserOf(slot: engine.KeptSlot): () => void {
    const { timesFreed } = this;
    return () => {
      if (timesFreed !== this.timesFreed) return;
      engine.releaseSlot(this.id, slot);
      this.attend();
    };
  }

  /** Corrects the cost of an attempt that started at `sentAt`, even after its call has ended. */
  settleCost(charged: number, actual: number, sentAt: number): void {
    if (this.isDisposed) return;
    engine.settleCost(this.liveId(), charged, actual, sentAt, this.clock.now());
    this.attend();
  }

  /** Throws the error of a call that has run for `elapsedMs`, if it cannot sit out a redirect's wait. */
  checkWait(waitMs: number, elapsedMs: number, attempts: number): void {
    if (engine.refusesWait(this.liveId(), waitMs, elapsedMs, attempts)) throw toError(readFailure(this));
  }

  /** Refuses new calls and starts no retry. Gives whether all calls finished within `timeoutMs`. */
  drain(timeoutMs: number): Promise<boolean> {
    engine.drain(this.isDisposed ? this.id : this.liveId());
    wakeAll(this);
    if (!this.isBusy) return Promise.resolve(true);
    return new Promise((resolve) => {
      const onIdle = (): void => {
        cancelTimer?.();
        resolve(true);
      };
      const onTimeout = (): void => {
        this.#whenIdle?.delete(onIdle);
        resolve(false);
      };
      const at = this.clock.now() + timeoutMs;
      const cancelTimer = Number.isFinite(at) ? this.clock.setTimer(at, onTimeout) : undefined;
      this.#whenIdle ??= new Set();
      this.#whenIdle.add(onIdle);
    });
  }

  callBegan(): void {
    openCalls.count++;
    this.callsInFlight++;
  }

  callEnded(): void {
    openCalls.count--;
    if (--this.callsInFlight > 0) return;
    if (this.#status !== "ready" || this.#whenIdle !== undefined) this.#becomeIdle();
  }

  #becomeIdle(): void {
    if (this.#status !== "ready") this.#free();
    if (this.#whenIdle === undefined) return;
    for (const onIdle of this.#whenIdle) onIdle();
    this.#whenIdle = undefined;
  }

  /** Frees the engine's policy once it is idle. If it is used after that, `revive` gives the id of a new one. */
  release(revive: (handle: Handle) => number): void {
    if (this.#status === "disposed") return;
    this.#status = "released";
    this.#revive = revive;
    this.#free();
  }

  /** Calls in flight finish first. */
  dispose(): void {
    if (this.#status !== "disposed") this.owner.dispose?.();
    this.#status = "disposed";
    this.#free();
  }

  #free(): void {
    if (this.isFreed || this.isNeeded) return;
    this.owner.free(this);
    this.id = FREED;
    this.timesFreed++;
  }
}
