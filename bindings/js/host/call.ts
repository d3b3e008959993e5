// Carries out the steps of one call: runs the work, sleeps, aborts, and settles the caller's promise.
//
// Every step runs in the caller's async context, because it is reached through a promise reaction or a
// timer that an earlier step set up. Nothing shared between calls ever runs one directly.

import * as step from "../generated/constants.js";
import * as engine from "../generated/engine.js";
import { Attempt } from "./attempt.js";
import type { Clock } from "./clock.js";
import { type Failure, readFailure, runFallback, statusError, timeoutReason, toError } from "./failure.js";
import type { Handle } from "./handle.js";
import { mayLoseCalls } from "./lost-calls.js";
import { sweepOrphans, watchForOrphans } from "./orphans.js";
import { discard, markFailure, reportAborted } from "./outcome.js";
import { isPlainSuccess, type Result, report } from "./result.js";
import { requestsAreIsolated } from "./runtime.js";
import { canShareTimer, TIMER_FIRED, unwatch, type Watch, watch } from "./shared-timer.js";
import { follow, unfollow, unlessAborted } from "./signals.js";
import type { AttemptContext, CallOptions } from "./types.js";
import { NEVER, Waiter } from "./waiter.js";

const OVER = -1;
const settled = Promise.resolve();

/** An HTTP host's work is given the attempt itself, and ends as soon as that is aborted. */
export interface HttpWork {
  send(attempt: Attempt, clock: Clock): unknown;
}

export type Work = ((context: AttemptContext) => unknown) | HttpWork;

export class Call {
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
  #latest: Attempt | undefined;
  /** The attempt that `#latest` hedges. */
  #hedged: Attempt | undefined;
  /** Its first attempt's place at the shared timer. */
  #watch: Watch | undefined;
  #waiter: Waiter | undefined;
  /** Settles the caller's promise. A call that its first attempt serves never needs them. */
  #resolve: ((value: unknown) => void) | undefined;
  #reject: ((error: unknown) => void) | undefined;

  constructor(handle: Handle, work: Work, options: CallOptions<never, unknown> | undefined) {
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
    this.#id = answer >>> step.ANSWER_BITS;
    handle.callBegan();
    if (signal) follow(signal, this);

    const first = answer & step.ANSWER_MASK;
    if (first === step.START && !signal && !requestsAreIsolated) return this.#runUninterrupted();
    if (first === step.START + step.TIMED && canShareTimer(handle.clock)) return this.#runWatched(now);
    const promise = this.#promise();
    this.#take(first, now, undefined);
    return promise;
  }

  /** The caller's signal was aborted. */
  abort(reason: unknown): void {
    if (this.#id === OVER) return;
    const now = this.#handle.clock.now();
    const isDeadline = (reason as Error | undefined)?.name === "TimeoutError";
    this.#noteUploads(now);
    while (isDeadline && (this.#latest?.isAwaited || this.#hedged?.isAwaited)) {
      engine.expire(this.#id, now);
      this.#timeOut(reason, true);
    }
    engine.cancel(this.#id, now);
    this.error = reason;
    this.#watch?.notify(TIMER_FIRED);
    this.#end(reason);
    this.#reject?.(reason);
  }

  /** Whether it is over, which it is made to be if its timer was due before `time`. It touches no promise or signal. */
  endIfOverdue(time: number): boolean {
    const waiter = this.#waiter;
    if (this.#id !== OVER && waiter !== undefined && waiter.dueAt < time) {
      engine.cancel(this.#id, waiter.dueAt);
      waiter.forget();
      this.#id = OVER;
      this.#handle.callEnded();
    }
    return this.#id === OVER;
  }

  /** A first attempt that nothing can end early: the caller's promise follows from its own. */
  #runUninterrupted(): Promise<unknown> {
    if (mayLoseCalls()) this.#waiting().setTimer(NEVER, 0);
    return this.#run(this.#newAttempt(false), NEVER).then(
      (value) => this.#firstEnded(false, value),
      (error) => this.#firstEnded(true, error),
    );
  }

  /** A first attempt with a timeout: the caller's promise follows from its race with the shared timer. */
  #runWatched(now: number): Promise<unknown> {
    const wakeAt = engine.register(0);
    const remainingMs = engine.register(1);
    const attempt = this.#newAttempt(true);
    let running: Promise<unknown>;
    return new Promise((resolve, reject) => {
      this.#watch = watch(resolve, wakeAt, now);
      running = this.#run(attempt, remainingMs);
      running.then(resolve, reject);
    }).then(
      (value) => (value === TIMER_FIRED ? this.#leaveRace(attempt, running) : this.#firstEnded(false, value)),
      (error) => this.#firstEnded(true, error),
    );
  }

  #leaveRace(attempt: Attempt, running: Promise<unknown>): Promise<unknown> {
    const promise = this.#promise();
    this.#await(attempt, running);
    if (this.#id === OVER) this.#reject?.(this.error);
    this.poll(false);
    return promise;
  }

  /** Gives the caller's value, or a promise for the rest of the call. */
  #firstEnded(threw: boolean, value: unknown): unknown {
    const attempt = this.#latest as Attempt;
    if (!threw && this.#servesPlainly(attempt, value)) return value;
    const promise = this.#promise();
    if (this.#id === OVER) this.#reject?.(this.error);
    this.#finish(attempt, threw, value);
    return promise;
  }

  #promise(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
  }

  #newAttempt(canBeAborted: boolean): Attempt {
    const previous = this.#latest;
    if (previous?.isAwaited) this.#hedged = previous;
    this.#latest = new Attempt((previous?.number ?? 0) + 1, canBeAborted);
    return this.#latest;
  }

  #run(attempt: Attempt, remainingMs: number): Promise<unknown> {
    const work = this.#work;
    try {
      return Promise.resolve(
        typeof work === "function"
          ? work(attempt.context(remainingMs))
          : work.send(attempt, this.#handle.clock),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #await(attempt: Attempt, running: Promise<unknown>): void {
    running.then(
      (value) =>
        this.#servesPlainly(attempt, value) ? this.#resolve?.(value) : this.#finish(attempt, false, value),
      (error) => this.#finish(attempt, true, error),
    );
  }

  /** Ends the call if the value is one that nobody needs to look at, which is the common case. */
  #servesPlainly(attempt: Attempt, value: unknown): boolean {
    const handle = this.#handle;
    const classify = this.#options?.classify ?? handle.classify;
    if (!attempt.isAwaited || classify !== undefined) return false;
    if (!isPlainSuccess(handle.id, attempt, value)) return false;
    const now = handle.clock.now();
    if (attempt.upload !== undefined) this.#noteUploads(now);
    attempt.isAwaited = false;
    const answer = engine.succeed(this.#id, attempt.number, now);
    this.#end(undefined, answer !== step.SERVED);
    return true;
  }

  #finish(attempt: Attempt, threw: boolean, value: unknown): void {
    const handle = this.#handle;
    if (attempt.isAwaited) {
      const now = handle.clock.now();
      this.#noteUploads(now);
      const result = report(handle.id, attempt, threw, value, this.#options?.classify, handle.classify);
      attempt.isAwaited = false;
      // A classifier can abort the caller's signal.
      if (this.#id !== OVER) this.#take(engine.finish(this.#id, attempt.number, now), now, result);
    } else {
      discard(attempt.response ?? value);
      attempt.onLateEnd?.();
      if (threw) this.#reportLate(attempt, value);
    }
  }

  /** The error of an attempt that timed out may show that it must not be run again. */
  #reportLate(attempt: Attempt, error: unknown): void {
    if (this.#id === OVER) return;
    const now = this.#handle.clock.now();
    report(this.#handle.id, attempt, true, error, undefined);
    this.#take(engine.finish(this.#id, attempt.number, now), now, undefined);
  }

  /** `isDue` says that the call's own timer has fired. */
  poll(isDue: boolean): void {
    if (this.#id === OVER) return;
    const now = this.#handle.clock.now();
    if (requestsAreIsolated) sweepOrphans(this.#handle, now, this);
    this.#noteUploads(now);
    this.#take(engine.poll(this.#id, now, isDue), now, undefined);
  }

  #noteUploads(now: number): void {
    this.#noteUpload(this.#latest, now);
    this.#noteUpload(this.#hedged, now);
  }

  #noteUpload(attempt: Attempt | undefined, now: number): void {
    if (attempt?.upload === undefined || !attempt.isAwaited) return;
    const { upload } = attempt;
    engine.noteUpload(this.#id, attempt.number, upload.waitedMs(now), upload.isWaiting, upload.hasBroken);
  }

  /** Does what the engine said. Its registers are read first, because user code may overwrite them. */
  #take(answer: number, now: number, result: Result | undefined): void {
    const kind = answer & step.STEP_MASK;
    this.#stopTimer();
    if (kind !== step.QUEUE) this.#waiter?.leaveQueue();
    if (kind === step.START) {
      this.#start(answer, now);
    } else if (kind === step.TIMED_OUT) {
      const attempt = this.#timeOut(timeoutReason(), engine.register(1) !== 0);
      if (this.#id !== OVER && reportAborted(this.#handle.id, attempt)) {
        this.#take(engine.finish(this.#id, attempt.number, now), now, undefined);
      } else {
        this.poll(false);
      }
    } else if (kind === step.FAILED) {
      this.#fail(readFailure(this.#handle), result);
    } else if (kind > step.TIMED_OUT) {
      this.#serve(result);
    } else {
      this.#wait(kind === step.QUEUE, now, result);
    }
  }

  #waiting(): Waiter {
    this.#waiter ??= new Waiter(this.#handle, this.#id, this);
    return this.#waiter;
  }

  #stopTimer(): void {
    if (this.#watch !== undefined) unwatch(this.#watch);
    this.#watch = undefined;
    this.#waiter?.stopTimer();
  }

  #start(answer: number, now: number): void {
    const isTimed = (answer & step.TIMED) !== 0;
    const remainingMs = isTimed ? engine.register(1) : NEVER;
    const attempt = this.#newAttempt(true);
    this.#waiting().setTimer(isTimed ? engine.register(0) : NEVER, now);
    if (answer & step.ATTENTION) this.#handle.attend(this);
    if (attempt.isAwaited) this.#await(attempt, this.#run(attempt, remainingMs));
  }

  #wait(isQueued: boolean, now: number, result: Result | undefined): void {
    if (isQueued) this.#waiting().awaitSlot(engine.register(0), now);
    else this.#waiting().setTimer(engine.register(0), now);
    this.#remember(result);
    this.#handle.attend(this);
    if (result !== undefined) discard(result.response ?? result.value);
  }

  #remember(result: Result | undefined): void {
    if (result === undefined) return;
    this.#cause = !result.threw && result.response ? statusError(result.status) : result.value;
    this.lastFault = this.#cause;
  }

  #timeOut(reason: unknown, aborts: boolean): Attempt {
    const handle = this.#handle;
    const number = engine.register(0);
    const lingering = engine.register(2);
    const attempt = (this.#hedged?.number === number ? this.#hedged : this.#latest) as Attempt;
    attempt.isAwaited = false;
    if (lingering >= 0) attempt.onLateEnd = handle.releaserOf(lingering);
    this.lastFault = reason;
    handle.attend(this);
    if (aborts) attempt.abort(reason);
    if (aborts && typeof this.#work !== "function") attempt.onLateEnd?.();
    return attempt;
  }

  #serve(result: Result | undefined): void {
    this.#end(undefined);
    (result?.threw ? this.#reject : this.#resolve)?.(result?.value);
  }

  #fail(failure: Failure, result: Result | undefined): void {
    const fallback = this.#options?.fallback;
    this.#remember(result);
    this.error =
      failure.keepsResult && result?.threw ? result.value : toError(failure, this.#cause, result?.response);
    this.#end(undefined);
    if (fallback !== undefined) {
      const running = runFallback(this.#handle, fallback, failure, this, result?.response);
      const signal = this.#options?.signal;
      this.#resolve?.(signal ? unlessAborted(running, signal) : running);
    } else if (failure.keepsResult && result?.threw === false) {
      if (result.response && failure.attempts > 1 && failure.code !== "UNKNOWN")
        markFailure(result.response, failure);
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
    this.#waiter?.forget();
    this.#id = OVER;
    this.#stopTimer();
    if (signal) unfollow(signal, this);
    if (needsAttention) handle.attend(this);
    this.#hedged?.abandon(reason);
    this.#latest?.abandon(reason);
    handle.callEnded();
  }
}
