// Carries out the steps of one call: runs the work, sleeps, aborts, and settles the caller's promise.

import * as engine from "../generated/engine.js";
import { Alarm } from "./alarm.js";
import { Attempt } from "./attempt.js";
import { type Failure, readFailure, runFallback, statusError, timeoutReason, toError } from "./failure.js";
import type { Handle } from "./handle.js";
import { sweepOrphans, watchForOrphans } from "./orphans.js";
import { checkedVerdict, discard, isResponse, reportError, reportResponse } from "./outcome.js";
import { requestsAreIsolated } from "./runtime.js";
import { follow, unfollow } from "./signals.js";
import type { AttemptContext, CallOptions, Classification } from "./types.js";
import * as step from "./wasm.js";

const OVER = -1;
/** Where one request may not wake another, a queued call looks for its slot this often. */
const QUEUE_POLL_MS = 5;
const NOT_THE_UPSTREAM: Classification = { outcome: "ignored", retry: false };
const settled = Promise.resolve();

/** An HTTP host's work is given the attempt itself, and ends as soon as that is aborted. */
export type Work = ((context: AttemptContext) => unknown) | { send(attempt: Attempt): unknown };

/** What an attempt returned or threw. */
interface Result {
  threw: boolean;
  value: unknown;
  response: Response | undefined;
}

export class Call extends Alarm {
  /** Why the last attempt failed, be it a timeout. */
  lastFault: unknown = undefined;
  /** The error that the call ends with. */
  error: unknown = undefined;
  readonly #handle: Handle;
  readonly #work: Work;
  readonly #options: CallOptions<never, unknown> | undefined;
  #id = OVER;
  /** The last real error: one that the work gave. */
  #cause: unknown;
  #attempts = 0;
  #latest: Attempt | undefined;
  /** The attempt that `#latest` hedges. */
  #hedged: Attempt | undefined;
  #resolve: ((value: unknown) => void) | undefined;
  #reject: ((error: unknown) => void) | undefined;

  constructor(handle: Handle, work: Work, options: CallOptions<never, unknown> | undefined) {
    super();
    this.#handle = handle;
    this.#work = work;
    this.#options = options;
  }

  get context(): unknown {
    return this.#options?.context;
  }

  begin(resend: number, totalDuration: number): Promise<unknown> {
    const handle = this.#handle;
    const signal = this.#options?.signal;
    const policy = handle.seededId();
    if (signal?.aborted) return Promise.reject(signal.reason);
    const now = handle.clock.now();
    if (requestsAreIsolated) watchForOrphans(this, handle, now);
    const answer = engine.begin(policy, now, resend, totalDuration);
    this.#id = answer >>> step.STEP_BITS;
    handle.callBegan();

    const first = answer & ((1 << step.STEP_BITS) - 1);
    // If nothing can end the attempt early, its own promise will do for the caller's.
    if (first === step.START && !signal) return this.#run(this.#newAttempt(Number.POSITIVE_INFINITY, false));
    const promise = this.#promise();
    if (signal) follow(signal, this);
    this.#take(first, now, undefined);
    return promise;
  }

  /** The caller's signal was aborted. */
  abort(reason: unknown): void {
    if (this.#id === OVER) return;
    const timedOut = (reason as Error | undefined)?.name === "TimeoutError";
    engine.cancel(this.#id, timedOut, this.#handle.clock.now());
    this.#end(reason);
    this.#reject?.(reason);
  }

  /** Whether it is over, which it is made to be if its timer was due before `time`. It touches no promise or signal. */
  endIfOverdue(time: number): boolean {
    if (this.#id !== OVER && this.alarmTime < time) {
      engine.cancel(this.#id, false, this.alarmTime);
      this.#handle.waiters?.delete(this.#id);
      this.#id = OVER;
      this.#handle.callEnded();
    }
    return this.#id === OVER;
  }

  protected ring(): void {
    const isPolling = requestsAreIsolated && this.#handle.waiters?.has(this.#id) === true;
    if (isPolling) sweepOrphans(this.#handle, this.#handle.clock.now());
    this.#poll(!isPolling);
  }

  #poll(isDue: boolean): void {
    if (this.#id === OVER) return;
    const now = this.#handle.clock.now();
    this.#take(engine.poll(this.#id, now, isDue), now, undefined);
  }

  #promise(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  /** Does what the engine said. Its registers are read first, because user code may overwrite them. */
  #take(answer: number, now: number, result: Result | undefined): void {
    const kind = answer & step.STEP_MASK;
    this.clearAlarm();
    if (kind !== step.QUEUE) this.#handle.waiters?.delete(this.#id);
    if (kind === step.START) this.#start(answer, now);
    else if (kind === step.TIMED_OUT) this.#timeOut();
    else if (kind === step.FAILED) this.#fail(readFailure(this.#handle), result);
    else if (kind > step.TIMED_OUT) this.#serve(result);
    else this.#wait(kind, now, result);
  }

  #start(answer: number, now: number): void {
    let remainingMs = Number.POSITIVE_INFINITY;
    if (answer & step.TIMED) {
      // To the microsecond, which hides the rounding of fractional clock readings.
      remainingMs = Math.round((engine.register(1) - now) * 1e3) / 1e3;
      this.setTimeoutAlarm(this.#handle.clock, engine.register(0), now);
    }
    const attempt = this.#newAttempt(remainingMs, true);
    if (answer & step.ATTENTION) this.#handle.attend(this);
    if (attempt.isAwaited) this.#run(attempt);
  }

  #newAttempt(remainingMs: number, canBeAborted: boolean): Attempt {
    this.#hedged = this.#latest?.isAwaited ? this.#latest : undefined;
    this.#latest = new Attempt(++this.#attempts, remainingMs, canBeAborted);
    return this.#latest;
  }

  #run(attempt: Attempt): Promise<unknown> {
    const work = this.#work;
    let running: Promise<unknown>;
    try {
      running = Promise.resolve(typeof work === "function" ? work(attempt.context) : work.send(attempt));
    } catch (error) {
      running = Promise.reject(error);
    }
    return running.then(
      (value) => this.#returned(attempt, value),
      (error) => this.#finish(attempt, true, error),
    );
  }

  /** The common case, with nothing allocated. It gives the caller's result if there is no promise of ours. */
  #returned(attempt: Attempt, value: unknown): unknown {
    const handle = this.#handle;
    const isPlain =
      attempt.response === undefined && (this.#options?.classify ?? handle.classify) === undefined;
    if (!attempt.isAwaited || !isPlain || isResponse(value)) return this.#finish(attempt, false, value);
    attempt.isAwaited = false;
    const answer = engine.succeed(this.#id, attempt.number, handle.clock.now());
    this.#end(undefined, answer !== step.SERVED);
    if (this.#resolve === undefined) return value;
    this.#resolve(value);
    return undefined;
  }

  #finish(attempt: Attempt, threw: boolean, value: unknown): Promise<unknown> | undefined {
    if (!attempt.isAwaited) {
      discard(attempt.response ?? value);
      attempt.onLateEnd?.();
      return undefined;
    }
    const promise = this.#resolve === undefined ? this.#promise() : undefined;
    const now = this.#handle.clock.now();
    const result = this.#report(attempt, threw, value);
    attempt.isAwaited = false;
    // A classifier can abort the caller's signal.
    if (this.#id !== OVER) this.#take(engine.finish(this.#id, attempt.number, now), now, result);
    return promise;
  }

  #report(attempt: Attempt, threw: boolean, value: unknown): Result {
    const { id, classify: forPolicy } = this.#handle;
    try {
      const response = attempt.response ?? (!threw && isResponse(value) ? value : undefined);
      const classify = this.#options?.classify ?? forPolicy;
      const said = attempt.isMalformed
        ? NOT_THE_UPSTREAM
        : classify?.(threw ? { error: value } : { value: value as never });
      const addVerdict = said === undefined || said === null ? undefined : checkedVerdict(said);
      if (threw) reportError(id, value, attempt);
      else reportResponse(id, response);
      addVerdict?.();
      return { threw, value, response };
    } catch (error) {
      // A classifier or a getter threw. That is the caller's bug, and the caller's to see.
      discard(attempt.response ?? value);
      reportResponse(id, undefined);
      checkedVerdict(NOT_THE_UPSTREAM)();
      return { threw: true, value: error, response: undefined };
    }
  }

  #remember(result: Result | undefined): void {
    if (result === undefined) return;
    this.#cause = !result.threw && result.response ? statusError(result.response.status) : result.value;
    this.lastFault = this.#cause;
  }

  #wait(kind: number, now: number, result: Result | undefined): void {
    const handle = this.#handle;
    const wakeAt = engine.register(0);
    const isQueued = kind === step.QUEUE;
    this.setAlarm(
      handle.clock,
      isQueued && requestsAreIsolated ? Math.min(wakeAt, now + QUEUE_POLL_MS) : wakeAt,
    );
    if (isQueued) this.#awaitSlot();
    this.#remember(result);
    handle.attend(this);
    if (result !== undefined) discard(result.response ?? result.value);
  }

  #awaitSlot(): void {
    this.#handle.waiters ??= new Map();
    const { waiters } = this.#handle;
    if (waiters.has(this.#id)) return;
    // The reaction runs in this call's async context, not in that of the call which frees the slot.
    new Promise<void>((resolve) => waiters.set(this.#id, requestsAreIsolated ? () => {} : resolve)).then(() =>
      this.#poll(false),
    );
  }

  #timeOut(): void {
    const handle = this.#handle;
    const number = engine.register(1);
    const aborts = engine.register(2) !== 0;
    const lingering = engine.register(3);
    const attempt = (this.#hedged?.number === number ? this.#hedged : this.#latest) as Attempt;
    attempt.isAwaited = false;
    if (lingering >= 0) {
      attempt.onLateEnd = () => {
        attempt.onLateEnd = undefined;
        engine.release(handle.id, lingering);
        handle.attend();
      };
    }
    handle.attend(this);
    const reason = timeoutReason(handle.name, number);
    if (aborts) attempt.abort(reason);
    if (aborts && typeof this.#work !== "function") attempt.onLateEnd?.();
    this.lastFault = reason;
    this.#poll(false);
  }

  #serve(result: Result | undefined): void {
    this.#end(undefined);
    (result?.threw ? this.#reject : this.#resolve)?.(result?.value);
  }

  #fail(failure: Failure, result: Result | undefined): void {
    const fallback = this.#options?.fallback;
    this.#remember(result);
    if (failure.keepsResult && result?.threw) {
      this.error = result.value;
    } else {
      const error = toError(failure, this.#cause);
      if (result?.response) error.response = result.response;
      this.error = error;
    }
    this.#end(undefined);
    if (fallback !== undefined) {
      this.#resolve?.(runFallback(this.#handle, fallback, failure, this, result?.response));
    } else if (failure.keepsResult && result?.threw === false) {
      this.#resolve?.(result.value);
    } else {
      // By the next microtask the caller is listening, which spares the runtime its unhandled-rejection tracking.
      settled.then(() => this.#reject?.(this.error));
    }
  }

  /** Lets go of everything. Attempts that still run are aborted with `reason`. */
  #end(reason: unknown, needsAttention = true): void {
    const handle = this.#handle;
    const signal = this.#options?.signal;
    handle.waiters?.delete(this.#id);
    this.#id = OVER;
    this.clearAlarm();
    if (signal) unfollow(signal, this);
    if (needsAttention) handle.attend(this);
    stop(this.#hedged, reason);
    stop(this.#latest, reason);
    handle.callEnded();
  }
}

function stop(attempt: Attempt | undefined, reason: unknown): void {
  if (attempt?.isAwaited) {
    attempt.isAwaited = false;
    attempt.abort(reason);
  }
}
