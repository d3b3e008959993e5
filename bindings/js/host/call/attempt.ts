// One run of the user's work.

import * as engine from "../../generated/engine.js";
import type { OpenBody } from "../body/body.js";
import type { UploadTimer } from "../body/upload-timer.js";
import type { Handle, Target } from "../handle.js";
import { requestLog, type Started, writesSince } from "../outcome/request-log.js";
import { discard } from "../outcome/responses.js";
import { isPlainSuccess, type Result, report } from "../outcome/result.js";
import type { Clock } from "../time/clock.js";
import type { AttemptContext } from "../types.js";
import { type CheckedOptions, checkedCost } from "./options.js";
import { type Follower, hasAbortListener } from "./signals.js";
import { followWeakly } from "./weak-link.js";

/** Work that tells the attempt more than its result: an HTTP host's request, or a stream. */
export interface Sender {
  /** Whether it runs the user's code, which may ignore an abort. Other work has ended once it is aborted. */
  readonly mayOutliveAbort?: boolean;
  send(attempt: Attempt, clock: Clock): unknown;
  /** Gives the caller's value for a status that `chaos` made up. Without this, the caller gets an error. */
  injected?(status: number): unknown;
}

export type Work = ((context: AttemptContext) => unknown) | Sender;

/** Tracing sets `run`, to put a span around the work of every attempt. */
export const attemptHook: {
  run?: (handle: Handle, attempt: Attempt, run: () => Promise<unknown>) => Promise<unknown>;
} = { run: undefined };

/** What the work is given. Most work uses little of it, so the costly fields are made when first read. */
class Context {
  readonly signal = undefined;
  readonly attempt: number;
  readonly remainingMs: number;
  readonly idempotencyKey = undefined;
  readonly settle = undefined;
  readonly #owner: Attempt;
  /** Only a fail-over's attempts have these two. */
  declare readonly target?: unknown;
  declare readonly targetName?: string;

  constructor(owner: Attempt) {
    this.attempt = owner.number;
    this.remainingMs = owner.remainingMs;
    this.#owner = owner;
    if (owner.target === undefined) return;
    this.target = owner.target.value;
    this.targetName = owner.target.name;
  }

  /** A getter on the prototype would be lost in `{ ...context }`, and one on each object is slow to define. */
  static readonly lazyFields: ProxyHandler<Context> = {
    get(context, key) {
      if (key === "signal") return context.#owner.signal;
      if (key === "idempotencyKey") return context.#owner.idempotencyKey;
      if (key === "settle") return (actual: number) => context.#owner.settle(actual);
      return context[key as keyof Context];
    },
  };
}

/** A page that is not served over HTTPS has no `randomUUID`. */
function randomKey(): string {
  return crypto.randomUUID?.() ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export class Attempt {
  readonly number: number;
  readonly remainingMs: number;
  /** Whether a timeout, a hedge or the caller's signal can end it early. */
  canBeAborted = true;
  /** Only the requests that the log gets after this can be its own. */
  readonly mark: number = requestLog.mark;
  /** Whether its result still matters to the call. */
  isAwaited = true;
  /** In a fail-over, where it goes. */
  readonly target: Target | undefined;
  /** The policy that admitted it. */
  readonly handle: Handle;
  readonly #options: CheckedOptions;
  readonly #startedAt: number;
  #controller: AbortController | undefined;

  // Most attempts never set the other fields. They are only declared, so that making an attempt stays cheap.
  declare wasAborted?: boolean;
  /** Whether its work asked for the signal in time to see it aborted. */
  declare usedSignal?: boolean;
  /** Whether anything listened to its signal when that was aborted. */
  declare hadAbortListener?: boolean;
  /** Frees the slot that its work keeps after a timeout. */
  declare slotReleaser?: () => void;
  /** Tracing ends the attempt's span here, since its work may never end. */
  declare onAbort?: (reason: unknown) => void;
  /** An HTTP host's response, if the attempt's value is something else. */
  declare response?: Response;
  /** What follows its answer, if anything may. */
  declare body?: OpenBody;
  /** An HTTP host's word on whether a redirect may have been followed. */
  declare mayBeRedirected?: boolean;
  /** An HTTP host's finding that the fault is in the caller's request, not in the upstream. */
  declare isMalformed?: boolean;
  /** What an HTTP host that needs no signal has aborted in its place. */
  declare sender?: Follower;
  /** An HTTP host's, if the request's body is a stream. */
  declare upload?: Pick<UploadTimer, "waitedMs" | "isWaiting" | "hasBroken">;
  /** The writes that its function began before it first returned or awaited, which are therefore surely its own. */
  declare ownWrites?: Started[];
  /** What `settle` last said that it cost. */
  declare private settledCost?: number;
  /** The call's first attempt, which keeps the idempotency key. */
  declare private first?: Attempt;
  declare private key?: string;
  declare private isHandedOver?: boolean;

  constructor(
    handle: Handle,
    options: CheckedOptions,
    previous: Attempt | undefined,
    number: number,
    now: number,
    remainingMs: number,
  ) {
    this.number = number;
    this.remainingMs = remainingMs;
    this.target = handle.stepTarget();
    this.handle = this.target?.handle ?? handle;
    this.#options = options;
    this.#startedAt = now;
    if (previous !== undefined) this.first = previous.first ?? previous;
  }

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  get controller(): AbortController {
    if (this.#controller !== undefined) return this.#controller;
    this.#controller = new AbortController();
    this.usedSignal = !this.wasAborted;
    if (this.isHandedOver) this.#followCaller(undefined);
    return this.#controller;
  }

  get idempotencyKey(): string {
    const keeper = this.first ?? this;
    keeper.key ??= randomKey();
    return keeper.key;
  }

  settle(actual: number): void {
    const charged = this.settledCost ?? this.#options.cost;
    this.settledCost = checkedCost("the actual cost", actual);
    this.handle.settleCost(charged, this.settledCost, this.#startedAt);
  }

  context(): AttemptContext {
    return new Proxy(new Context(this), Context.lazyFields) as unknown as AttemptContext;
  }

  run(work: Work): Promise<unknown> {
    const hook = attemptHook.run;
    return hook === undefined ? this.#runWork(work) : hook(this.handle, this, () => this.#runWork(work));
  }

  #runWork(work: Work): Promise<unknown> {
    const { mark } = requestLog;
    let running: Promise<unknown>;
    try {
      running = Promise.resolve(
        typeof work === "function" ? work(this.context()) : work.send(this, this.handle.clock),
      );
    } catch (error) {
      running = Promise.reject(error);
    }
    if (requestLog.mark !== mark && this.isFunction) this.ownWrites = writesSince(mark);
    return running;
  }

  /** An HTTP host knows its own request. Only a function's must be looked for. */
  get isFunction(): boolean {
    return this.mayBeRedirected === undefined && this.response === undefined;
  }

  /** Whether the value is a success that neither a classifier nor the engine needs to look at. */
  isRoutine(value: unknown): boolean {
    const { handle } = this;
    const hasClassifier = this.#options.classify !== undefined || handle.classify !== undefined;
    return !hasClassifier && isPlainSuccess(handle.id, this, value);
  }

  /** Leaves the report of its result in the engine, with the word of the classifiers. */
  report(threw: boolean, value: unknown): Result {
    return report(this.handle.id, this, threw, value, this.#options.classify, this.handle.classify);
  }

  /** Tells the engine's call `id` how its upload stands. */
  noteUpload(id: number, now: number): void {
    const { upload } = this;
    if (upload === undefined || !this.isAwaited) return;
    engine.noteUpload(id, this.number, upload.waitedMs(now), upload.isWaiting, upload.hasBroken);
  }

  /** Its work has ended after a timeout. */
  releaseSlot(): void {
    const release = this.slotReleaser;
    this.slotReleaser = undefined;
    release?.();
  }

  abort(reason: unknown): void {
    this.wasAborted = true;
    this.onAbort?.(reason);
    if (this.sender !== undefined) {
      this.sender.abort(reason);
      return;
    }
    if (this.usedSignal) this.hadAbortListener = hasAbortListener(this.signal);
    this.body?.abort(reason);
    this.controller.abort(reason);
  }

  /** Aborts it if it still runs for a call that is over. */
  abandon(reason: unknown): void {
    if (!this.isAwaited) return;
    this.isAwaited = false;
    this.abort(reason);
  }

  /** Frees what a result holds that the caller will never get. */
  drop(threw: boolean, value: unknown): void {
    const isItem = this.body !== undefined && this.response === undefined;
    const draining = isItem ? undefined : discard(this.response ?? value);
    // An HTTP host's response is all that its attempt holds. Work that threw is not aborted: nobody awaits the
    // promises that it left behind, so their rejections would end the process.
    if (threw || this.response !== undefined || this.wasAborted) return;
    const abort = (): void => this.abort(new DOMException("the attempt's result was dropped", "AbortError"));
    if (draining === undefined) abort();
    else void draining.then(abort);
  }

  /** Gives what the caller gets of its value, once the call is over. */
  handOver(value: unknown, work: Work): unknown {
    if (this.body !== undefined) return this.body.handOver(undefined);
    if (this.#options.signal !== undefined && typeof work === "function") this.#followCaller(value);
    return value;
  }

  /** A function's value may be a stream, which the caller's signal must still stop. */
  #followCaller(value: unknown): void {
    this.isHandedOver = true;
    const controller = this.#controller;
    const { signal } = this.#options;
    if (signal !== undefined && controller !== undefined)
      followWeakly(signal, controller, controller.signal, value);
  }
}
