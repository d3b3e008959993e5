// The public face of a fail-over.

import * as engine from "../../generated/engine.js";
import { drainTimeout, expectType, expectWork } from "../arguments.js";
import { StreamWork } from "../body/stream.js";
import type { Work } from "../call/attempt.js";
import { Call } from "../call/call.js";
import { readCallOptions, readFetchOptions } from "../call/options.js";
import { copyTree } from "../config/tree.js";
import { invalid, readingSettings } from "../errors.js";
import type { RegistryEvents } from "../events.js";
import type { Policy } from "../policy.js";
import type { Duration, Settings } from "../settings.js";
import type { AttemptContext, CallOptions, FetchOptions, PolicyOptions } from "../types.js";
import { TargetFetch } from "./fetch.js";
import { OwnPolicies } from "./own-policies.js";
import { Targets } from "./targets.js";

export interface FailoverContext<Target> extends AttemptContext {
  /** The target that this attempt goes to. */
  readonly target: Target;
  readonly targetName: string;
}

/** One upstream behind several targets, such as providers, regions or keys. Each has a policy of its own. */
export class Failover<Target = unknown> {
  /** @internal */
  readonly targets: Targets;

  /** The targets are tried in the order in which they are written. Each gets a policy with these `settings`. */
  constructor(
    name: string,
    targets: Record<string, Target>,
    settings: Settings = {},
    options: PolicyOptions = {},
  ) {
    this.targets =
      settings instanceof Targets ? settings : new Targets(new OwnPolicies(name, settings, options));
    this.targets.set(targets);
  }

  get name(): string {
    return this.targets.handle.name;
  }

  /** Runs `work` against one target after another, until one serves it. */
  execute<Value, Fallback = never>(
    work: (context: FailoverContext<Target>) => Value | PromiseLike<Value>,
    options?: CallOptions<NoInfer<Value>, Fallback>,
  ): Promise<Value | Fallback> {
    try {
      expectWork(work);
      return this.#call(work as Work, options) as Promise<Value | Fallback>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** As `policy.stream`. It fails over until the first item, and never after. */
  async stream<Item, Fallback = never>(
    open: (context: FailoverContext<Target>) => AsyncIterable<Item> | PromiseLike<AsyncIterable<Item>>,
    options?: CallOptions<NoInfer<Item>, Fallback>,
  ): Promise<AsyncIterableIterator<Item> | NoInfer<Fallback>> {
    expectWork(open);
    return this.#call(new StreamWork(open as never), options) as Promise<
      AsyncIterableIterator<Item> | Fallback
    >;
  }

  /** Fetches `path` from a target, which is a base URL or `{ url, headers }`. */
  fetch<Value, Fallback = never>(
    path: string,
    options: FetchOptions<Value, Fallback> & { read: (response: Response) => Value | PromiseLike<Value> },
  ): Promise<Value | NoInfer<Fallback>>;
  fetch<Fallback = never>(
    path: string,
    options?: FetchOptions<Response, Fallback>,
  ): Promise<Response | NoInfer<Fallback>>;
  async fetch(path: string, given: object = {}): Promise<unknown> {
    expectType("options", given, "object");
    const options: FetchOptions<unknown, unknown> = given;
    const checked = readFetchOptions(options, options.signal);
    const work = new TargetFetch(path, options, this.targets.listed);
    return new Call(this.targets.handle, work, checked).begin(work.facts);
  }

  #call(work: Work, options: CallOptions<never, unknown> | undefined): Promise<unknown> {
    return new Call(this.targets.handle, work, readCallOptions(options)).begin();
  }

  /** The policy of one target: its breaker, its limits and its events. */
  policy(targetName: string): Policy {
    const { listed } = this.targets;
    const target = listed.find(({ name }) => name === targetName);
    if (target !== undefined) return target.policy;
    throw invalid("the target's name", targetName, `one of ${listed.map(({ name }) => name).join(", ")}`);
  }

  /** Replaces the targets. A name that stays keeps its state, and calls in flight go on. */
  setTargets(targets: Record<string, Target>): void {
    this.targets.set(targets);
  }

  /** Replaces the settings of the fail-over and of every target, and keeps their state. */
  reconfigure(settings: Settings): void {
    const { handle } = this.targets;
    readingSettings(`${this.name}: `, () => {
      const copy = copyTree(settings);
      engine.reconfigure(handle.liveId(), copy, handle.clock.now());
    });
    this.targets.spreadSettings();
  }

  /** Listens for an event of every target, whose name is the event's `key`, until the function that it gives is called. */
  on<Name extends keyof RegistryEvents>(
    name: Name,
    listener: (event: RegistryEvents[Name]) => unknown,
  ): () => void {
    return this.targets.source.on(name, listener);
  }

  /** As `policy.drain`. */
  async drain(options: { timeout?: Duration } = {}): Promise<boolean> {
    return this.targets.drain(drainTimeout(options));
  }

  /** Frees the fail-over now instead of at garbage collection. Calls in flight finish; new ones are rejected. */
  dispose(): void {
    this.targets.handle.dispose();
  }
}
