// Carries out the steps of one call: runs the work, sleeps, aborts, and settles the caller's promise.
//
// Every step runs in the caller's async context, because it is reached through a promise reaction or a
// timer that an earlier step set up. Nothing shared between calls ever runs one directly.

import * as step from "../../generated/constants.js";
import * as engine from "../../generated/engine.js";
import { BodyWatch } from "../body/watch.js";
import type { Handle } from "../handle.js";
import { reportAborted } from "../outcome/report.js";
import { report } from "../outcome/result.js";
import { requestsAreIsolated } from "../runtime.js";
import { type Listing, TIMER_FIRED } from "../time/timers.js";
import type { RequestFacts } from "../types.js";
import { Attempt, type Work } from "./attempt.js";
import { isCrowded, stopWatchingCall, watchCall } from "./collected-calls.js";
import { sweepDeadRequests, watchForDeadRequest } from "./dead-requests.js";
import { type Ended, REJECTED, resultOfFailure, servedValue } from "./ending.js";
import { type Failure, readFailure, statusError, timeoutReason, toError } from "./failure.js";
import { type CheckedOptions, NO_OPTIONS, resendOf } from "./options.js";
import { follow, unfollow } from "./signals.js";
import { NEVER, Waiter } from "./waiter.js";

const OVER = -1;
const settled = Promise.resolve();

export class Call {
  readonly handle: Handle;
  readonly work: Work;
  readonly options: CheckedOptions;
  /** Why the last attempt failed, be it a timeout. */
  lastFault: unknown = undefined;
  /** The error that the call ends with. */
  error: unknown = undefined;
  #id = OVER;
  /** The last real error: one that the work gave. */
  #cause: unknown;
  #latest: Attempt | undefined;
  /** The attempt that `#latest` hedges. */
  #hedged: Attempt | undefined;
  /** Its first attempt's place at the shared timer. */
  #listing: Listing | undefined;
  #waiter: Waiter | undefined;
  #isWatchedForCollection = false;
  /** Settles the caller's promise. A call that its first attempt serves never needs them. */
  #resolve: ((value: unknown) => void) | undefined;
  #reject: ((error: unknown) => void) | undefined;

  constructor(handle: Handle, work: Work, options: CheckedOptions) {
    this.handle = handle;
    this.work = work;
    this.options = options;
  }

  get context(): unknown {
    return this.options.context;
  }

  // V8 inlines only so much code into a caller, so what few calls need is kept in methods of its own.
  begin(facts?: RequestFacts): Promise<unknown> {
    const { handle } = this;
    if (this.options !== NO_OPTIONS || facts !== undefined || requestsAreIsolated)
      return this.#beginWithOptions(facts);
    const policy = handle.seededId();
    const now = handle.now();
    return this.#takeFirstStep(engine.begin(policy, now), now);
  }

  #beginWithOptions(facts: RequestFacts | undefined): Promise<unknown> {
    const { handle } = this;
    const { signal, idempotent, totalDuration, timeLeft, permits, cost, priority } = this.options;
    const policy = handle.seededId();
    const resend = resendOf(handle, idempotent, facts);
    if (signal?.aborted) return Promise.reject(signal.reason);
    const now = handle.now();
    if (requestsAreIsolated) watchForDeadRequest(this, handle, now);
    if (signal !== undefined) follow(signal, this);
    const answer = engine.beginWith(policy, now, resend, totalDuration, timeLeft, permits, cost, priority);
    return this.#takeFirstStep(answer, now);
  }

  #takeFirstStep(answer: number, now: number): Promise<unknown> {
    const first = answer & step.FLAGS_MASK;
    this.#id = answer >>> step.FLAG_BITS;
    this.handle.callBegan();
    if (first === step.START + step.TIMED && this.handle.timers.canShare)
      return this.#runWithSharedTimer(now);
    return this.#takeUntimedStep(first, now);
  }

  #takeUntimedStep(first: number, now: number): Promise<unknown> {
    const canBeInterrupted = this.options.signal !== undefined || requestsAreIsolated;
    if ((first & ~step.TAKES_SLOT) === step.START && !canBeInterrupted) {
      if (first !== step.START || isCrowded()) this.#watchForCollection();
      return this.#runUninterrupted(now);
    }
    const promise = this.#promise();
    this.#take(first, now, undefined);
    return promise;
  }

  /** The caller's signal was aborted. */
  abort(reason: unknown): void {
    if (this.#id === OVER) return;
    const isDeadline = engine.isDeadline(String(Object(reason).name));
    const now = this.handle.now();
    this.#noteUploads(now);
    while (isDeadline && (engine.expire(this.#id, now) & step.STEP_MASK) === step.TIMED_OUT) {
      this.#timeOut(reason, true);
    }
    engine.cancel(this.#id, now);
    this.error = reason;
    this.#listing?.notify(TIMER_FIRED);
    this.#end(reason);
    this.#reject?.(reason);
  }

  /** `isDue` says that the call's own timer has fired. */
  poll(isDue: boolean): void {
    if (this.#id === OVER) return;
    const now = this.handle.now();
    if (requestsAreIsolated) sweepDeadRequests(this.handle, now, this);
    this.#noteUploads(now);
    this.#take(engine.poll(this.#id, now, isDue), now, undefined);
  }

  /** Whether it is over, which it is made to be if its timer was due before `time`. It touches no promise or signal. */
  endIfOverdue(time: number): boolean {
    const waiter = this.#waiter;
    if (this.#id !== OVER && waiter !== undefined && waiter.dueAt < time) {
      engine.cancel(this.#id, waiter.dueAt);
      this.#id = OVER;
      this.handle.callEnded();
    }
    return this.#id === OVER;
  }

  /** A first attempt that nothing can end early: the caller's promise follows from its own. */
  #runUninterrupted(now: number): Promise<unknown> {
    const attempt = this.#newAttempt(1, now, NEVER);
    attempt.canBeAborted = false;
    return attempt.run(this.work).then(
      (value) => this.#firstEnded(false, value),
      (error) => this.#firstEnded(true, error),
    );
  }

  /** A first attempt with a timeout: the caller's promise follows from its race with the shared timer. */
  #runWithSharedTimer(now: number): Promise<unknown> {
    const wakeAt = engine.wakeAt();
    const attempt = this.#newAttempt(1, now, engine.remainingMs());
    let running: Promise<unknown>;
    return new Promise((resolve, reject) => {
      this.#listing = this.handle.timers.list(resolve, wakeAt);
      running = attempt.run(this.work);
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
    if (!threw && this.#servesPlainly(attempt, value)) return attempt.handOver(value, this.work);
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

  #newAttempt(number: number, now: number, remainingMs: number): Attempt {
    const previous = this.#latest;
    if (previous?.isAwaited) this.#hedged = previous;
    this.#latest = new Attempt(this.handle, this.options, previous, number, now, remainingMs);
    return this.#latest;
  }

  #await(attempt: Attempt, running: Promise<unknown>): void {
    running.then(
      (value) => {
        if (this.#servesPlainly(attempt, value)) this.#resolve?.(attempt.handOver(value, this.work));
        else this.#finish(attempt, false, value);
      },
      (error) => this.#finish(attempt, true, error),
    );
  }

  /** Ends the call if its value is routine and has no body to follow, which is the common case. */
  #servesPlainly(attempt: Attempt, value: unknown): boolean {
    if (!attempt.isAwaited || attempt.body?.isOpen || !attempt.isRoutine(value)) return false;
    const now = this.handle.now();
    if (attempt.upload !== undefined) this.#noteUploads(now);
    attempt.isAwaited = false;
    const answer = engine.succeed(this.#id, attempt.number, now);
    this.#end(undefined, answer !== step.SERVED);
    return true;
  }

  #finish(attempt: Attempt, threw: boolean, value: unknown): void {
    if (!attempt.isAwaited) {
      this.#finishLate(attempt, threw, value);
      return;
    }
    const now = this.handle.now();
    this.#noteUploads(now);
    const isRoutine = !threw && attempt.body !== undefined && attempt.isRoutine(value);
    const result = isRoutine
      ? { threw, value, response: undefined, status: 0 }
      : attempt.report(threw, value);
    attempt.isAwaited = false;
    // A classifier can abort the caller's signal.
    if (this.#id === OVER) return;
    const { body, number } = attempt;
    const answer =
      !result.threw && body?.isOpen
        ? engine.answer(this.#id, number, isRoutine, body.contentType, now)
        : engine.finish(this.#id, number, now);
    this.#take(answer, now, { attempt, result });
  }

  /** Work that timed out may yet serve the call, or show by its error that it must not be run again. */
  #finishLate(attempt: Attempt, threw: boolean, value: unknown): void {
    attempt.releaseSlot();
    // An error after a timeout mostly repeats the abort, which no classifier needs to see.
    if (threw && this.#id !== OVER) report(attempt.handle.id, attempt, true, value);
    const ended = threw || this.#id === OVER ? undefined : { attempt, result: attempt.report(false, value) };
    if (this.#id !== OVER) {
      const now = this.handle.now();
      const answer = engine.finish(this.#id, attempt.number, now);
      if (ended !== undefined && (answer & step.STEP_MASK) === step.SERVED) {
        this.#serve(
          ended,
          attempt.body?.isOpen ? new BodyWatch(this.handle, attempt, this.options, now) : undefined,
        );
        return;
      }
      this.#take(answer, now, undefined);
    }
    attempt.drop(threw, value);
  }

  #noteUploads(now: number): void {
    this.#latest?.noteUpload(this.#id, now);
    this.#hedged?.noteUpload(this.#id, now);
  }

  /** Does what the engine said. The step's details are read first, because user code may overwrite them. */
  #take(answer: number, now: number, ended: Ended | undefined): void {
    const kind = answer & step.STEP_MASK;
    this.#stopWaiting();
    if (kind === step.START) {
      this.#start(answer, now, ended);
    } else if (kind === step.TIMED_OUT) {
      this.#afterTimeout(this.#timeOut(timeoutReason(), engine.abortsAttempt()), now);
    } else if (kind < step.TIMED_OUT) {
      this.#wait(answer, now, ended);
    } else {
      const failure = kind === step.FAILED ? this.handle.explain(readFailure(this.handle)) : undefined;
      let watch: BodyWatch | undefined;
      if (answer & step.HAS_BODY && ended !== undefined) {
        watch = new BodyWatch(this.handle, ended.attempt, this.options, now);
        watch.adopt(this.#id, now);
      }
      if (failure === undefined) this.#serve(ended, watch);
      else this.#fail(failure, ended, watch);
    }
  }

  #waiting(): Waiter {
    this.#waiter ??= new Waiter(this.handle, this.#id, this);
    return this.#waiter;
  }

  #stopWaiting(): void {
    if (this.#listing !== undefined) this.handle.timers.unlist(this.#listing);
    this.#listing = undefined;
    this.#waiter?.stop();
  }

  #awaitAttempts(wakeAt: number, now: number): void {
    if (wakeAt !== NEVER || requestsAreIsolated) this.#waiting().setTimer(wakeAt, now);
    else this.#watchForCollection();
  }

  #watchForCollection(): void {
    if (!this.#isWatchedForCollection) watchCall(this, this.#id);
    this.#isWatchedForCollection = true;
  }

  /** In a fail-over an attempt can start as soon as the last one has `ended`. */
  #start(answer: number, now: number, ended: Ended | undefined): void {
    const attempt = this.#newAttempt(engine.attemptNumber(), now, engine.remainingMs());
    this.#awaitAttempts(engine.wakeAt(), now);
    this.#remember(ended);
    if (answer & step.ATTENTION) this.handle.attend(this);
    ended?.attempt.drop(ended.result.threw, ended.result.value);
    if (attempt.isAwaited) this.#await(attempt, attempt.run(this.work));
  }

  #wait(answer: number, now: number, ended: Ended | undefined): void {
    const kind = answer & step.STEP_MASK;
    if (kind === step.WAIT) this.#awaitAttempts(engine.wakeAt(), now);
    else this.#waiting().sleep(kind === step.QUEUE, engine.wakeAt(), now);
    this.#remember(ended);
    if (answer & step.ATTENTION) this.handle.attend(this);
    ended?.attempt.drop(ended.result.threw, ended.result.value);
  }

  #remember(ended: Ended | undefined): void {
    if (ended === undefined) return;
    const { threw, value, response, status } = ended.result;
    this.#cause = !threw && response ? statusError(status) : value;
    this.lastFault = this.#cause;
  }

  #timeOut(reason: unknown, aborts: boolean): Attempt {
    const { handle } = this;
    const work = this.work;
    const slot = engine.takeKeptSlot();
    const attempt = (
      this.#hedged?.number === engine.attemptNumber() ? this.#hedged : this.#latest
    ) as Attempt;
    attempt.isAwaited = false;
    if (slot !== undefined) attempt.slotReleaser = attempt.handle.releaserOf(slot);
    this.lastFault = reason;
    handle.attend(this);
    if (aborts) attempt.abort(reason);
    if (aborts && typeof work !== "function" && !work.mayOutliveAbort) attempt.releaseSlot();
    return attempt;
  }

  #afterTimeout(attempt: Attempt, now: number): void {
    if (this.#id !== OVER && reportAborted(attempt.handle.id, attempt)) {
      this.#take(engine.finish(this.#id, attempt.number, now), now, undefined);
    } else {
      this.poll(false);
    }
  }

  #serve(ended: Ended | undefined, watch: BodyWatch | undefined): void {
    this.#end(undefined);
    if (ended?.result.threw) {
      ended.attempt.body?.abort(ended.result.value);
      this.#reject?.(ended.result.value);
    } else {
      this.#resolve?.(ended && servedValue(ended, this.work, watch));
    }
  }

  #fail(failure: Failure, ended: Ended | undefined, watch: BodyWatch | undefined): void {
    const { reporter } = this.handle;
    const last = ended?.result;
    this.#remember(ended);
    if (failure.injectedStatus !== 0) this.#cause = statusError(failure.injectedStatus);
    this.error =
      failure.keepsResult && last?.threw ? last.value : toError(failure, this.#cause, last?.response);
    // A drain waits for the fallback too, so the call counts until `runFallback` has ended.
    if (this.options.fallback !== undefined) this.handle.callBegan();
    this.#end(undefined);
    const result = resultOfFailure(this, reporter, failure, ended, watch);
    // By the next microtask the caller is listening, which spares the runtime its unhandled-rejection tracking.
    if (result === REJECTED) settled.then(() => this.#reject?.(this.error));
    else this.#resolve?.(result);
  }

  /** Lets go of everything. Attempts that still run are aborted with `reason`. */
  #end(reason: unknown, needsAttention = true): void {
    const { handle } = this;
    const { signal } = this.options;
    if (this.#isWatchedForCollection) stopWatchingCall(this, this.#id);
    this.#id = OVER;
    this.#stopWaiting();
    if (signal !== undefined) unfollow(signal, this);
    if (needsAttention) handle.attend(this);
    this.#hedged?.abandon(reason);
    this.#latest?.abandon(reason);
    handle.callEnded();
  }
}
