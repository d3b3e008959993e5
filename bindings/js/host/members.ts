// The live policies of a registry. The engine decides which stay live; this file keeps their JavaScript objects.

import * as engine from "../generated/engine.js";
import { readingSettings } from "./errors.js";
import { Listeners, log, Subscriptions } from "./events.js";
import { Handle, type Owner } from "./handle.js";
import { Policy } from "./policy.js";
import { systemClock } from "./time/system-clock.js";
import type { PolicyOptions } from "./types.js";

/** What the registry does for its policies. */
export interface Hooks {
  /** Prepares a policy that has just become live. */
  prepare(member: Member): void;
  noteFirstCall(name: string): void;
}

/** One live policy in the engine. */
export class Member implements Owner {
  readonly id: number;
  readonly name: string;
  readonly key: string | undefined;
  /** What `registry.get` gives. */
  readonly policy: Policy;
  /**
   * The list of `handles`, once it is not just the policy's own. If each member made one, V8 would see the first
   * ones live long, and put all later ones in its old generation.
   */
  #handles: Handle[] | undefined = undefined;
  readonly #members: Members;

  /** `returning` is a policy that was evicted and is being used again. */
  constructor(members: Members, id: number, name: string, key: string | undefined, returning?: Policy) {
    this.id = id;
    this.name = name;
    this.key = key;
    this.#members = members;
    this.policy = returning ?? Policy.adopt(new Handle(id, name, members.options, this));
    this.policy.handle.owner = this;
    this.subscribe();
  }

  /** The policy's handle, and those of older `Policy` objects for the same key that users still call. */
  get handles(): readonly Handle[] {
    return this.#handles ?? [this.policy.handle];
  }

  /** Tells the engine which events the registry's logger and listeners want. */
  subscribe(): void {
    const { handle } = this.policy;
    const { options, subscriptions } = this.#members;
    if (options.logger !== undefined || subscriptions.topics !== 0) handle.listeners ??= this.listenersFor();
    handle.listeners?.subscribe(this.id);
  }

  /** All the handles share one, so that every listener hears of every call. */
  listenersFor(): Listeners {
    const { handle } = this.policy;
    const { options, subscriptions } = this.#members;
    handle.listeners ??= new Listeners(handle, options.logger, subscriptions);
    for (const other of this.handles) other.listeners = handle.listeners;
    return handle.listeners;
  }

  /** Takes the handle of an older `Policy` object, with its listeners. */
  join(handle: Handle): void {
    const former = handle.listeners;
    handle.owner = this;
    this.#handles = [...this.handles, handle];
    const listeners = this.listenersFor();
    if (former !== undefined) listeners.own.addAll(former.own);
    listeners.subscribe(this.id);
  }

  noteFirstCall(): void {
    this.#members.hooks.noteFirstCall(this.name);
  }

  free(handle: Handle): void {
    this.#handles = this.handles.filter((other) => other !== handle);
    if (this.#handles.length > 0) return;
    engine.destroy(this.id);
    this.#members.disposed.delete(this);
  }

  dispose(): void {
    this.#members.remove(this);
  }
}

export class Members {
  readonly core: engine.Members;
  readonly options: PolicyOptions;
  /** The listeners of the whole registry. */
  readonly subscriptions = new Subscriptions();
  readonly hooks: Hooks;
  /** The policies that were disposed and still have calls in flight. */
  readonly disposed = new Set<Member>();
  /** Not a `Map`: ids are reused at once, and V8 slows down when one key is deleted and set over and over. */
  readonly #byId: (Member | undefined)[] = [];
  /**
   * Finds a live policy without copying its name and key into the engine. A policy is put here at its second
   * lookup, since of a great many keys most are packed again before that.
   */
  readonly #byName = new Map<string, Map<string | undefined, Member>>();
  /** Policies with one seed would wait in step, so each gets the next. */
  #nextSeed: number;
  #isDisposed = false;

  constructor(core: engine.Members, seed: number, options: PolicyOptions, hooks: Hooks) {
    this.core = core;
    this.#nextSeed = seed;
    this.options = options;
    this.hooks = hooks;
  }

  /** A copy, since listeners may add and evict policies while the caller goes through it. */
  list(): Member[] {
    return this.#byId.filter((member) => member !== undefined);
  }

  has(handle: Handle): boolean {
    return this.#byId[handle.id] === handle.owner;
  }

  /** A policy that is live and in demand. */
  find(name: string, key: string | undefined): Member | undefined {
    return this.#byName.get(name)?.get(key);
  }

  /**
   * Gives a policy, which is made live if it is not. If the registry is full, it is the one that new keys share,
   * unless it `isTarget` of a fail-over.
   */
  add(name: string, key: string | undefined, returning?: Policy, isTarget = false): Member {
    if (this.#isDisposed) throw new Error("the registry is disposed");
    const now = (this.options.clock ?? systemClock).now();
    const isReturning = returning !== undefined;
    const id = readingSettings("", () =>
      this.core.add(name, key, isReturning, isTarget, this.#nextSeed++, now, this),
    );
    const live = this.#byId[id];
    if (live !== undefined) {
      if (!isReturning) this.#index(live);
      return live;
    }
    const member = new Member(this, id, name, key, returning);
    this.#byId[id] = member;
    this.hooks.prepare(member);
    return member;
  }

  /** Takes out a policy that is being disposed. The next lookup makes a new one. */
  remove(member: Member): void {
    if (this.#byId[member.id] !== member) return;
    this.core.remove(member.name, member.key);
    this.disposed.add(member);
    this.retire(member.id);
  }

  /** The engine must be asked again, since the policies of a name that the config no longer has are not found. */
  afterReload(): void {
    this.#byName.clear();
    this.subscriptions.loggedWarnings = undefined;
  }

  dispose(): void {
    this.#isDisposed = true;
    for (const handle of this.list().flatMap((member) => member.handles)) handle.dispose();
  }

  // The engine calls the next four methods during `add`.

  isNeeded(id: number): boolean {
    return this.#live(id).handles.some((handle) => handle.isNeeded);
  }

  hasListeners(id: number): boolean {
    return this.#live(id).policy.handle.listeners?.hasOwn === true;
  }

  retire(id: number): void {
    const { name, key, handles } = this.#live(id);
    const byKey = this.#byName.get(name);
    if (byKey?.delete(key) && byKey.size === 0) this.#byName.delete(name);
    this.#byId[id] = undefined;
    for (const handle of handles) handle.release(this.#revive);
  }

  overflow(name: string, key: string, warning: string | undefined): number {
    if (warning !== undefined) log(this.options.logger, "warn", warning);
    return (this.find(name, key) ?? this.add(name, key)).id;
  }

  #live(id: number): Member {
    return this.#byId[id] as Member;
  }

  #index(member: Member): void {
    let byKey = this.#byName.get(member.name);
    if (byKey === undefined) {
      byKey = new Map();
      this.#byName.set(member.name, byKey);
    }
    byKey.set(member.key, member);
  }

  /** A user may keep a policy that was evicted. When it is used again, it gets the state of its key back. */
  readonly #revive = (handle: Handle): number => {
    const { name, key } = handle;
    const { policy } = handle.owner as Member;
    const returning = policy.handle === handle ? policy : Policy.adopt(handle);
    const member = this.find(name, key) ?? this.add(name, key, returning);
    if (member.policy.handle !== handle) member.join(handle);
    return member.id;
  };
}
