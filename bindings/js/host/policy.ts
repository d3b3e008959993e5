// The public face of a policy.

import * as engine from "../generated/engine.js";
import {
  checkPolicyOptions,
  drainTimeout,
  expectCount,
  expectType,
  expectWork,
  optionalMillis,
  refuseUnknownOptions,
} from "./arguments.js";
import { StreamWork } from "./body/stream.js";
import type { Sender, Work } from "./call/attempt.js";
import { Call } from "./call/call.js";
import { readCallOptions, readFetchOptions } from "./call/options.js";
import { copyTree } from "./config/tree.js";
import { invalid, readingSettings } from "./errors.js";
import { log, type PolicyEvents } from "./events.js";
import { FetchWork, fetchAtImport, isSendingFor } from "./fetch/fetch.js";
import { Handle, origin } from "./handle.js";
import { acquire, type Recorded, record } from "./permit.js";
import { type Duration, type EffectiveSettings, type Settings, STATES, type State } from "./settings.js";
import type {
  AcquireOptions,
  AttemptContext,
  CallOptions,
  Decision,
  FetchOptions,
  Notice,
  Permit,
  PolicyOptions,
  RequestFacts,
  Snapshot,
} from "./types.js";
import { loadEngine, optional } from "./wasm.js";
import { wrap } from "./wrap.js";

function rejectMisuse(policy: Policy | undefined, error: unknown): Promise<never> {
  const isBound = policy?.handle !== undefined;
  return Promise.reject(
    isBound
      ? error
      : new TypeError(
          "a method of a policy was passed on without it: bind it, or wrap it in an arrow function",
        ),
  );
}

/** Checks the arguments, makes a policy in the engine and gives its id. @internal */
export function createPolicy(name: string, settings: Settings, options: PolicyOptions): number {
  if (typeof name !== "string" || name === "")
    throw invalid("a policy's name", name, "a string that is not empty");
  checkPolicyOptions(options);
  refuseUnknownOptions(options);
  loadEngine();
  return readingSettings(`${name}: `, () => engine.create(copyTree(settings), ...origin(options)));
}

/** @internal */
export function logNotices(id: number, name: string, { logger }: PolicyOptions): void {
  for (const { path, message } of engine.notices(id) as Notice[])
    log(logger, "warn", `${name}: ${path}: ${message}`);
}

/**
 * The protection of one upstream. Outermost first: fallback, total deadline, retry, circuit breaker,
 * rate limiter, bulkhead, attempt timeout.
 */
export class Policy {
  /** @internal */
  readonly handle: Handle;

  /** Throws a `SettingsError` that names the key if a setting cannot be used. */
  constructor(name: string, settings: Settings = {}, options: PolicyOptions = {}) {
    if (settings instanceof Handle) {
      this.handle = settings;
      return;
    }
    this.handle = new Handle(createPolicy(name, settings, options), name, options);
    logNotices(this.handle.id, name, options);
    this.handle.attend();
  }

  /** Wraps a policy that the engine has already made. @internal */
  static adopt(handle: Handle): Policy {
    return new Policy(handle.name, handle as Settings);
  }

  get name(): string {
    return this.handle.name;
  }

  /** The key that it has in its registry, if any. */
  get key(): string | undefined {
    return this.handle.key;
  }

  /** Runs `work` under the policy. It may be run again after a failure, unless `idempotent` is false. */
  execute<Value, Fallback = never>(
    work: (context: AttemptContext) => Value | PromiseLike<Value>,
    options?: CallOptions<NoInfer<Value>, Fallback>,
  ): Promise<Value | Fallback> {
    try {
      expectWork(work);
      return this.#call(work, options) as Promise<Value | Fallback>;
    } catch (error) {
      return rejectMisuse(this, error);
    }
  }

  /**
   * Runs `open` under the policy until its stream gives an item, and then watches the stream to its end.
   * Nothing is sent again after the first item. Leaving the loop stops the work.
   */
  stream<Item, Fallback = never>(
    open: (context: AttemptContext) => AsyncIterable<Item> | PromiseLike<AsyncIterable<Item>>,
    options?: CallOptions<NoInfer<Item>, Fallback>,
  ): Promise<AsyncIterableIterator<Item> | NoInfer<Fallback>> {
    try {
      expectWork(open);
      return this.#call(new StreamWork(open), options) as Promise<AsyncIterableIterator<Item> | Fallback>;
    } catch (error) {
      return rejectMisuse(this, error);
    }
  }

  /** Gives a function that runs `work` under the policy, with the same `this` and arguments. */
  wrap<This, Args extends unknown[], Value, Fallback = never>(
    work: (this: This, ...args: Args) => Value | PromiseLike<Value>,
    options?: CallOptions<NoInfer<Value>, Fallback>,
  ): (this: This, ...args: Args) => Promise<Value | NoInfer<Fallback>> {
    return wrap(this, work as never, options as CallOptions<unknown, unknown>) as never;
  }

  /** `fetch` under the policy. It resolves with what `read` makes of the last response. */
  fetch<Value, Fallback = never>(
    input: string | URL | Request,
    options: FetchOptions<Value, Fallback> & { read: (response: Response) => Value | PromiseLike<Value> },
  ): Promise<Value | NoInfer<Fallback>>;
  /** `fetch` under the policy. As `fetch` does, it resolves with the last response whatever its status. */
  fetch<Fallback = never>(
    input: string | URL | Request,
    options?: FetchOptions<Response, Fallback>,
  ): Promise<Response | NoInfer<Fallback>>;
  fetch(input: string | URL | Request, given: object = {}): Promise<unknown> {
    try {
      expectType("options", given, "object");
      const options: FetchOptions<unknown, unknown> = given;
      if (isSendingFor(this.handle)) return fetchAtImport(input, given);
      const work = new FetchWork(input, options);
      return new Call(this.handle, work, readFetchOptions(options, work.signal)).begin(work.facts);
    } catch (error) {
      return rejectMisuse(this, error);
    }
  }

  /** Runs an HTTP host's request. It may throw. @internal */
  send(work: Sender, facts: RequestFacts, options: CallOptions<never, unknown>): Promise<unknown> {
    return this.#call(work, options, facts);
  }

  #call(
    work: Work,
    options: CallOptions<never, unknown> | undefined,
    facts?: RequestFacts,
  ): Promise<unknown> {
    return new Call(this.handle, work, readCallOptions(options)).begin(facts);
  }

  /** May a call start? It never waits or queues. Give a granted permit to `record`, whatever happens. */
  acquire(options: AcquireOptions = {}): Permit {
    return acquire(this.handle, options);
  }

  /** Here is how the permitted attempt went. It says whether to retry, and when. Only a permit's first result counts. */
  record(permit: Permit, outcome: Recorded): Decision {
    return record(this.handle, permit, outcome);
  }

  /** The milliseconds to wait after failed attempt number `attempt`, from 1, or null to give up. */
  nextDelay(
    attempt: number,
    options: { retryAfterMs?: number | null; previousMs?: number | null } = {},
  ): number | null {
    expectType("options", options, "object");
    const retryAfter = optionalMillis("retryAfterMs", options.retryAfterMs);
    const previous = optionalMillis("previousMs", options.previousMs);
    const delay = engine.nextDelay(
      this.handle.seededId(),
      expectCount("attempt", attempt),
      retryAfter,
      previous,
    );
    return optional(delay) ?? null;
  }

  /** The breaker's state; `"CLOSED"` if there is no breaker. */
  get state(): State {
    return STATES[this.#ask(engine.state)];
  }

  snapshot(): Snapshot {
    const snapshot: Snapshot = this.#ask(engine.snapshot);
    // The engine counts calls only for a bulkhead.
    if (snapshot.maxAllowedConcurrentCalls === undefined)
      snapshot.concurrentCalls = this.handle.callsInFlight;
    return snapshot;
  }

  /** What in the settings is valid, but probably a mistake. */
  get notices(): Notice[] {
    return engine.notices(this.handle.liveId());
  }

  /** The effective settings: defaults filled in, durations in milliseconds. */
  get settings(): EffectiveSettings {
    return engine.settings(this.handle.liveId());
  }

  /** Moves the breaker by hand. Only this and `reset` leave `FORCED_OPEN`, `DISABLED` and `METRICS_ONLY`. */
  transitionTo(state: State): void {
    const index = STATES.indexOf(state);
    if (index < 0) throw invalid("the state", state, `one of ${STATES.join(", ")}`);
    const problem = this.#ask((policy, now) => engine.transitionTo(policy, index, now));
    if (problem !== undefined) throw new Error(`${this.name}: ${problem}`);
  }

  /** Closes the breaker and empties its window. */
  reset(): void {
    this.#ask(engine.reset);
  }

  /** Replaces the settings, and keeps the state, the listeners and the calls in flight. */
  reconfigure(settings: Settings): void {
    readingSettings(`${this.name}: `, () => {
      const copy = copyTree(settings);
      this.#ask((policy, now) => engine.reconfigure(policy, copy, now));
    });
  }

  /** Listens for an event, until the function that it gives is called. */
  on<Name extends keyof PolicyEvents>(
    name: Name,
    listener: (event: PolicyEvents[Name]) => unknown,
  ): () => void {
    return this.handle.on(name, listener);
  }

  /**
   * Refuses new calls and starts no retry, for a process that shuts down. It resolves with true once the calls in
   * flight and their bodies have finished, or with false at the timeout.
   */
  async drain(options: { timeout?: Duration } = {}): Promise<boolean> {
    return this.handle.drain(drainTimeout(options));
  }

  /** Frees the policy now instead of at garbage collection. Calls in flight finish; new ones are rejected. */
  dispose(): void {
    this.handle.dispose();
  }

  #ask<Answer>(question: (policy: number, now: number) => Answer): Answer {
    const answer = question(this.handle.liveId(), this.handle.clock.now());
    this.handle.attend();
    return answer;
  }
}
