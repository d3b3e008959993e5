// Owns one policy in the engine, and does what the engine asks for after an input.

import * as engine from "../generated/engine.js";
import type { Clock } from "./clock.js";
import { type EventSource, Listeners } from "./events.js";
import { openCalls } from "./lost-calls.js";
import { watchRequests } from "./outcome/channels.js";
import { systemClock } from "./system-clock.js";
import type { Classifier, PolicyOptions } from "./types.js";
import { serveQueue } from "./waiter.js";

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

/** What keeps a handle's policy in the engine: the handle itself, or a registry. */
export interface Owner {
  readonly key?: string | undefined;
  /** Gives the `Listeners` that the handle's policy is to have. */
  listenersFor(handle: Handle): Listeners;
  /** The handle has no more use for its id. */
  free(handle: Handle): void;
  /** The user has disposed the policy. Calls may still be in flight. */
  dispose?(): void;
}

const STANDALONE: Owner = {
  listenersFor: (handle) => new Listeners(handle, undefined),
  free(handle) {
    collected?.unregister(handle);
    engine.destroy(handle.id);
  },
};

export class Handle {
  readonly name: string;
  readonly key: string | undefined;
  /** The name with the key, for messages: `search[tenant-7]`. */
  readonly label: string;
  readonly clock: Clock;
  readonly classify: Classifier | undefined;
  /** The policy's place in the engine. Another policy may get it once this one is freed. */
  id = FREED;
  /** How often it was freed. What was granted before that means nothing to the policy that is revived. */
  timesFreed = 0;
  listeners: Listeners | undefined = undefined;
  /** The last failure's message, which an open breaker gives over and over. */
  lastMessage: { key: number; text: string } | undefined = undefined;
  owner: Owner;
  #callsInFlight = 0;
  #status: "unseeded" | "ready" | "released" | "disposed";
  #revive: ((handle: Handle) => number) | undefined;

  constructor(id: number, name: string, options: PolicyOptions, owner = STANDALONE) {
    this.id = id;
    watchRequests();
    this.name = name;
    this.key = owner.key;
    this.label = owner.key === undefined ? name : `${name}[${owner.key}]`;
    this.owner = owner;
    this.clock = options.clock ?? systemClock;
    this.classify = options.classify;
    this.#status = options.seed === undefined ? "unseeded" : "ready";
    if (owner !== STANDALONE) return;
    if (options.logger !== undefined) {
      this.listeners = new Listeners(this, options.logger);
      this.listeners.subscribe(id);
    }
    if (typeof FinalizationRegistry !== "undefined") {
      collected ??= new FinalizationRegistry(engine.destroy);
      collected.register(this, id, this);
    }
  }

  get isFreed(): boolean {
    return this.id === FREED;
  }

  get isBusy(): boolean {
    return this.#callsInFlight > 0;
  }

  /** The id, for reading or steering the policy. It throws if the policy is disposed. */
  liveId(): number {
    if (this.#status === "disposed") throw new Error(`the policy ${JSON.stringify(this.name)} is disposed`);
    if (this.#status === "released" && this.isFreed) {
      this.id = (this.#revive as (handle: Handle) => number)(this);
      this.#status = "ready";
    }
    return this.id;
  }

  /** The id, for a call, which may need randomness. */
  seededId(): number {
    if (this.#status === "ready") return this.id;
    if (this.#status === "unseeded") {
      engine.reseed(this.id, Math.random());
      this.#status = "ready";
    }
    return this.liveId();
  }

  /** Delivers events and wakes waiters. Call it after any input that may have left either. */
  attend(source?: EventSource): void {
    if (this.isFreed) return;
    serveQueue(this.id);
    this.listeners?.deliver(this.id, source);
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

  /** Gives the function that frees the slot of work that timed out. Calling it again does nothing. */
  releaserOf(lingering: number): () => void {
    const { timesFreed } = this;
    return () => {
      if (timesFreed !== this.timesFreed) return;
      engine.release(this.id, lingering);
      this.attend();
    };
  }

  /** Whether a call that has run for `elapsedMs` sits out a wait that the server asks for. */
  sitsOut(waitMs: number, elapsedMs: number): boolean {
    return engine.sitsOut(this.liveId(), waitMs, elapsedMs);
  }

  callBegan(): void {
    openCalls.count++;
    this.#callsInFlight++;
  }

  callEnded(): void {
    openCalls.count--;
    if (--this.#callsInFlight === 0 && this.#status !== "ready") this.#free();
  }

  /** Frees the engine's policy once it is idle. If it is used after that, `revive` gives the id of a new one. */
  release(revive: (handle: Handle) => number): void {
    if (this.#status === "disposed") return;
    this.#status = "released";
    this.#revive = revive;
    if (!this.isBusy) this.#free();
  }

  /** Calls in flight finish first. */
  dispose(): void {
    if (this.#status !== "disposed") this.owner.dispose?.();
    this.#status = "disposed";
    if (!this.isBusy) this.#free();
  }

  #free(): void {
    if (this.isFreed) return;
    this.owner.free(this);
    this.id = FREED;
    this.timesFreed++;
  }
}
