// The public face of a policy.

import * as engine from "../generated/engine.js";
import {
  checkCallOptions,
  checkPolicyOptions,
  expectCount,
  expectType,
  optionalDuration,
  optionalMillis,
  refuseUnknownOptions,
} from "./arguments.js";
import { Call, type HttpWork, type Work } from "./call.js";
import { invalid, readingSettings } from "./errors.js";
import type { PolicyEvents } from "./events.js";
import { FetchWork } from "./fetch.js";
import { Handle, origin } from "./handle.js";
import { acquire, type Recorded, record } from "./permit.js";
import { type EffectiveSettings, type Settings, STATES, type State } from "./settings.js";
import { copyTree } from "./tree.js";
import type {
  AttemptContext,
  CallOptions,
  FetchOptions,
  Permit,
  PolicyOptions,
  RequestFacts,
  Snapshot,
} from "./types.js";
import { flag, loadEngine, optional, UNSET } from "./wasm.js";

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
    if (typeof name !== "string" || name === "")
      throw invalid("a policy's name", name, "a string that is not empty");
    checkPolicyOptions(options);
    refuseUnknownOptions(options);
    loadEngine();
    const id = readingSettings(`${name}: `, () => engine.create(copyTree(settings), ...origin(options)));
    this.handle = new Handle(id, name, options);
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
      if (typeof work !== "function") throw invalid("the work", work, "a function");
      const promise =
        options === undefined
          ? new Call(this.handle, work, undefined).begin(UNSET, UNSET)
          : this.#call(work, options, options?.idempotent === undefined ? UNSET : this.#resend(options));
      return promise as Promise<Value | Fallback>;
    } catch (error) {
      return rejectMisuse(this, error);
    }
  }

  /** `fetch` under the policy. As `fetch` does, it resolves with the last response whatever its status. */
  fetch<Value = Response, Fallback = never>(
    input: string | URL | Request,
    options: FetchOptions<Value, Fallback> = {},
  ): Promise<Value | Fallback> {
    try {
      expectType("options", options, "object");
      expectType("read", options.read, "function");
      const work = new FetchWork(input, options as FetchOptions<unknown, unknown>);
      const resend = this.#resend(options, work.facts);
      return this.#call(work, options, resend, work.signal) as Promise<Value>;
    } catch (error) {
      return rejectMisuse(this, error);
    }
  }

  /** Runs an HTTP host's request. It may throw. @internal */
  send(work: HttpWork, facts: RequestFacts, options: CallOptions<never, unknown>): Promise<unknown> {
    return this.#call(work, options, this.#resend(options, facts));
  }

  #resend({ idempotent }: CallOptions<never, unknown>, facts?: RequestFacts): number {
    const { method, idempotencyKey, isProxied = false, isReplayable = true } = facts ?? {};
    return engine.resend(
      this.handle.liveId(),
      method === "GET",
      method === "GET" ? undefined : method,
      flag(idempotent),
      idempotencyKey,
      isProxied,
      isReplayable,
    );
  }

  #call(
    work: Work,
    options: CallOptions<never, unknown>,
    resend: number,
    signal = options?.signal,
  ): Promise<unknown> {
    checkCallOptions(options);
    const totalDuration = optionalDuration("totalDuration", options.totalDuration);
    // The caller may change its object for the next call while this one runs.
    const { fallback, classify, context } = options;
    return new Call(this.handle, work, { signal, fallback, classify, context }).begin(resend, totalDuration);
  }

  /**
   * May a call start? It never waits or queues. Give a granted permit to `record`, whatever happens.
   * With `reserve`, the rate limiter may book a later turn: wait `waitMs` before the call.
   */
  acquire(options: { permits?: number; reserve?: boolean } = {}): Permit {
    expectType("options", options, "object");
    expectType("reserve", options.reserve, "boolean");
    return acquire(this.handle, expectCount("permits", options.permits ?? 1), options.reserve === true);
  }

  /** Here is how the permitted call went. A second result for one permit does nothing. */
  record(permit: Permit, outcome: Recorded): void {
    record(this.handle, permit, outcome);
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
    return this.#ask(engine.snapshot);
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
