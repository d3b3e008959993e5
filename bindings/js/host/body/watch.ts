// The rest of a call after its caller has the answer: tells the engine how the body fares, and cuts one that stalls.
//
// It holds nothing that holds the caller's value, so that a body which is dropped unread can be collected.

import * as step from "../../generated/constants.js";
import * as engine from "../../generated/engine.js";
import type { Attempt } from "../call/attempt.js";
import { SIGN_OF_LIFE_MS, watchForDeadRequest } from "../call/dead-requests.js";
import { readFailure, toError } from "../call/failure.js";
import type { CheckedOptions } from "../call/options.js";
import { follow, unfollow } from "../call/signals.js";
import { followWeakly } from "../call/weak-link.js";
import type { Handle } from "../handle.js";
import { requestsAreIsolated } from "../runtime.js";
import type { BodyListener, OpenBody } from "./body.js";

const OVER = -1;

export class BodyWatch implements BodyListener {
  /** The error that the body ended with. */
  error: unknown = undefined;
  #handle: Handle;
  readonly #attempt: Attempt;
  readonly #body: OpenBody;
  readonly #options: CheckedOptions;
  #id = OVER;
  /** Whether its call has ended before it, as when nobody read it. Its reader is still told of a stall. */
  #isSetAside = false;
  #isWeaklyLinked = false;
  #isWaiting = false;
  /** When the body last began or ceased to wait for the upstream. */
  #since: number;
  #dueAt = 0;
  #cancelTimer: (() => void) | undefined = undefined;

  /** Unless it `adopt`s a call, it begins as one that was set aside. So does the body of a late success. */
  constructor(handle: Handle, attempt: Attempt, options: CheckedOptions, now: number) {
    this.#handle = handle;
    this.#attempt = attempt;
    this.#body = attempt.body as OpenBody;
    this.#options = options;
    this.#since = now;
  }

  get context(): unknown {
    return this.#options.context;
  }

  get lastFault(): unknown {
    return this.error;
  }

  /** Gives the caller's value. */
  start(): unknown {
    const { signal } = this.#options;
    if (this.#id === OVER) this.#setAside();
    else if (signal !== undefined) follow(signal, this);
    const value = this.#body.handOver(this);
    // A listener of the call's last events may have aborted it.
    if (signal?.aborted) this.abort(signal.reason);
    return value;
  }

  startedWaiting(): void {
    if (this.#isSetAside) this.#resume();
    if (this.#id === OVER) return;
    // Only a body that somebody waits for keeps the process alive.
    if (!this.#isWaiting) this.#handle.timers.holdProcess();
    this.#isWaiting = true;
    this.#since = this.#handle.clock.now();
  }

  stoppedWaiting(): void {
    if (!this.#isWaiting) return;
    this.#handle.timers.releaseProcess();
    this.#isWaiting = false;
    this.#since = this.#handle.clock.now();
  }

  ended(): void {
    if (this.#id === OVER) return;
    engine.succeed(this.#id, this.#attempt.number, this.#handle.now());
    this.#end();
  }

  broke(error: unknown): void {
    if (this.#id === OVER) return;
    const now = this.#handle.now();
    this.#attempt.report(true, error);
    // A classifier can abort the caller's signal.
    if (this.#id === OVER) return;
    engine.finish(this.#id, this.#attempt.number, now);
    this.error = error;
    this.#end();
  }

  left(): void {
    this.#isSetAside = false;
    if (this.#id === OVER) return;
    const now = this.#handle.now();
    engine.noteBody(this.#id, this.#isWaiting, this.#since);
    engine.cancel(this.#id, now);
    this.#end();
  }

  /** The caller's signal was aborted. */
  abort(reason: unknown): void {
    this.left();
    this.#body.abort(reason);
  }

  /** Whether it is over, which it is made to be if its timer was due before `time`. It touches no timer or signal. */
  endIfOverdue(time: number): boolean {
    if (this.#id !== OVER && this.#dueAt < time) {
      engine.succeed(this.#id, this.#attempt.number, this.#dueAt);
      this.#id = OVER;
      this.#handle.callEnded();
    }
    return this.#id === OVER;
  }

  /** Takes over the call `id`, right after the engine's step. `start` follows once the step is carried out. */
  adopt(id: number, now: number): void {
    this.#id = id;
    this.#handle.callBegan();
    this.#setTimer(engine.wakeAt(), now);
    if (requestsAreIsolated) watchForDeadRequest(this, this.#handle, now);
  }

  /** The body stays readable, and the caller's signal can still abort it. */
  #setAside(): void {
    const { signal } = this.#options;
    this.#isSetAside = true;
    if (signal !== undefined && !("isDirect" in signal) && !this.#isWeaklyLinked)
      followWeakly(signal, this.#body);
    this.#isWeaklyLinked = true;
  }

  /** The reader is back. */
  #resume(): void {
    // In a fail-over, the rest of the body concerns only its target.
    const { handle } = this.#attempt;
    this.#handle = handle;
    const { signal } = this.#options;
    this.#isSetAside = false;
    if (handle.isDisposed) return;
    const policy = handle.liveId();
    const now = handle.now();
    this.adopt(engine.resumeBody(policy, this.#attempt.number, this.#body.contentType, now) as number, now);
    if (signal !== undefined) follow(signal, this);
  }

  #setTimer(wakeAt: number, now: number): void {
    const at = requestsAreIsolated ? Math.min(wakeAt, now + SIGN_OF_LIFE_MS) : wakeAt;
    this.#dueAt = at;
    if (Number.isFinite(at))
      this.#cancelTimer = this.#handle.timers.setInBackground(at, () => this.#poll(at === wakeAt));
  }

  #poll(isDue: boolean): void {
    if (this.#id === OVER) return;
    const now = this.#handle.now();
    engine.noteBody(this.#id, this.#isWaiting, this.#since);
    const kind = engine.poll(this.#id, now, isDue) & step.STEP_MASK;
    if (kind === step.WAIT) {
      this.#setTimer(engine.wakeAt(), now);
    } else if (kind === step.FAILED) {
      this.error = toError(readFailure(this.#handle));
      this.#end();
      this.#body.abort(this.error);
    } else {
      if (!this.#isWaiting) this.#setAside();
      this.#end();
    }
  }

  #end(): void {
    const { signal } = this.#options;
    this.#id = OVER;
    this.stoppedWaiting();
    this.#cancelTimer?.();
    if (signal !== undefined) unfollow(signal, this);
    this.#handle.attend(this);
    this.#handle.callEnded();
  }
}
