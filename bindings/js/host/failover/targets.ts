// The targets of a fail-over. A target's policy stays in the engine for as long as any call can reach it.

import * as engine from "../../generated/engine.js";
import type { Failure } from "../call/failure.js";
import { invalid } from "../errors.js";
import { type EventSource, Listeners, type Subscriptions } from "../events.js";
import { freeWhenCollected, Handle, type Owner, origin, type Target } from "../handle.js";
import type { Policy } from "../policy.js";
import type { PolicyOptions } from "../types.js";

export interface ListedTarget extends Target {
  readonly policy: Policy;
  value: unknown;
  /** How many of the fail-over's lists have it. */
  lists: number;
}

/** Where the targets' policies come from: a registry, or the fail-over itself. */
export interface PolicySource {
  readonly name: string;
  readonly options: PolicyOptions;
  readonly subscriptions: Subscriptions;
  /** Makes a policy in the engine with the fail-over's settings. */
  create(): number;
  policyOf(targetName: string, failoverId: number): Policy;
  /** No call uses this target any more. */
  drop(target: ListedTarget): void;
  on(name: string, listener: (event: never) => unknown): () => void;
}

/** The handle of the calls that began under one list of targets. */
class FailoverHandle extends Handle {
  readonly listed: readonly ListedTarget[];
  readonly #targets: Targets;

  constructor(id: number, targets: Targets, listed: readonly ListedTarget[]) {
    super(id, targets.source.name, targets.source.options, targets);
    this.listed = listed;
    this.#targets = targets;
  }

  override stepTarget(): Target | undefined {
    return this.#targets.reachable.get(engine.stepTarget());
  }

  override get reporter(): Handle {
    return (this.stepTarget() ?? this.listed[0]).handle;
  }

  override explain(failure: Failure): Failure {
    const { reachable } = this.#targets;
    const names = [...reachable.values()].map(({ name }) => name);
    const explained = engine.explainFailover(this.name, Uint32Array.from(reachable.keys()), names);
    return { ...failure, ...explained };
  }

  protected override noteLateTimers(): void {
    super.noteLateTimers();
    for (const { handle } of this.#targets.reachable.values()) handle.now();
  }

  override attend(source?: EventSource): void {
    for (const { handle } of this.#targets.reachable.values()) handle.attend(source);
  }
}

export class Targets implements Owner {
  readonly source: PolicySource;
  /** Every target that a call may go to, by the id of its policy. */
  readonly reachable = new Map<number, ListedTarget>();
  /** The latest list's handle, after those of earlier lists that still have calls. */
  readonly #handles: FailoverHandle[] = [];
  readonly #id: number;
  #values: [name: string, value: unknown][] = [];
  #isDraining = false;

  constructor(source: PolicySource) {
    this.source = source;
    this.#id = source.create();
    engine.startFailover(this.#id, ...origin(source.options));
    freeWhenCollected(this, this.#id);
  }

  get handle(): FailoverHandle {
    return this.#handles[this.#handles.length - 1];
  }

  get listed(): readonly ListedTarget[] {
    return this.handle.listed;
  }

  set(targets: unknown): void {
    const isRecord = typeof targets === "object" && targets !== null && !(Symbol.iterator in targets);
    const values = isRecord ? Object.entries(targets) : [];
    if (values.length === 0) throw invalid("the targets", targets, "an object with a key for each target");
    this.#values = values;
    this.resolve();
  }

  /** Looks the targets' policies up again. */
  resolve(): void {
    const former = this.#handles.at(-1);
    former?.liveId();
    const listed = this.#values.map(([name, value]) => this.#reach(name, value));
    // Users may give the same targets for every call, which must not leave a list behind each.
    const isSame =
      listed.length === former?.listed.length && listed.every((it, at) => it === former.listed[at]);
    if (isSame) return;
    for (const target of listed) target.lists++;
    engine.setTargets(
      this.#id,
      Uint32Array.from(listed, ({ handle }) => handle.id),
    );
    this.#handles.push(new FailoverHandle(this.#id, this, listed));
    former?.dispose();
    this.handle.attend();
  }

  #reach(name: string, value: unknown): ListedTarget {
    const policy = this.source.policyOf(name, this.#id);
    const { handle } = policy;
    const id = handle.seededId();
    const known = this.reachable.get(id);
    if (known !== undefined) return Object.assign(known, { value });
    const target = { name, value, policy, handle, lists: 0 };
    handle.pins++;
    if (this.#isDraining) engine.drain(id);
    this.reachable.set(id, target);
    return target;
  }

  /** Gives the fail-over the settings of the policy `model`. */
  follow(model: number): void {
    engine.reconfigureLike(this.#id, model, this.handle.clock.now());
  }

  /** Gives every target the fail-over's settings. */
  spreadSettings(): void {
    this.follow(this.#id);
    this.source.subscriptions.loggedWarnings = undefined;
    for (const { handle } of this.listed) engine.reconfigureLike(handle.id, this.#id, handle.clock.now());
    this.handle.attend();
  }

  async drain(timeoutMs: number): Promise<boolean> {
    this.#isDraining = true;
    for (const { handle } of this.reachable.values()) engine.drain(handle.id);
    const busy = this.#handles.filter((handle) => !handle.isFreed);
    return (await Promise.all(busy.map((handle) => handle.drain(timeoutMs)))).every(Boolean);
  }

  listenersFor(handle: Handle): Listeners {
    return new Listeners(handle, undefined);
  }

  /** A call of an earlier list may have gone on to a later one's target, so the lists are let go in order. */
  free(idle: Handle): void {
    const isDone = (handle: Handle): boolean => handle === idle || handle.isFreed;
    while (this.#handles.length > 1 && isDone(this.#handles[0]))
      this.#unpin(this.#handles.shift() as FailoverHandle);
    if (!this.#handles.every(isDone)) return;
    this.#unpin(this.handle);
    freeWhenCollected(this, undefined);
    engine.destroy(this.#id);
  }

  #unpin({ listed }: FailoverHandle): void {
    for (const target of listed) {
      if (--target.lists > 0) continue;
      this.reachable.delete(target.handle.id);
      this.source.drop(target);
      target.handle.unpin();
    }
  }
}
