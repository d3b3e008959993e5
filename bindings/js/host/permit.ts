// Permits, for those who drive the loop themselves.

import * as engine from "../generated/engine.js";
import { expectType, refuseUnknown } from "./arguments.js";
import { checkedCost, checkedPermits, checkedPriority, resendOf } from "./call/options.js";
import { ERROR_CODES, invalid } from "./errors.js";
import type { Handle } from "./handle.js";
import { checkedVerdict, reportResponse } from "./outcome/report.js";
import type { AcquireOptions, Decision, HeadersLike, Permit, RefusalCode, Verdict } from "./types.js";
import { optional } from "./wasm.js";

export type Recorded = Verdict | { status: number; headers?: HeadersLike };

const ACQUIRE_OPTIONS = ["permits", "cost", "priority", "reserve", "idempotent", "retryOf"];
const RECORDED = -1;

/** Frees the engine's side of permits that were dropped unrecorded. */
let collected: FinalizationRegistry<number> | undefined;
/** The last permit, which has no finalizer yet. One is costly, and most permits are recorded before the next is taken. */
let newest: Granted | undefined;

/** Lets a subclass put its private fields on a plain object, which then compares equal to a literal. */
class Plain {
  declare readonly permitted: true;
  declare readonly waitMs: number;

  constructor(waitMs: number) {
    // biome-ignore lint/correctness/noConstructorReturn: the subclass takes this object as its own
    return { permitted: true, waitMs };
  }
}

/** A registry gives a new handle for a key that it has packed since its last lookup. */
function isSame(one: Handle, other: Handle): boolean {
  return one === other || (!one.isDisposed && !other.isDisposed && one.liveId() === other.liveId());
}

class Granted extends Plain {
  readonly #handle: Handle;
  #id: number;
  /** The retry that `record` allowed, until it is granted. */
  #retry: engine.Retry | undefined = undefined;

  constructor(handle: Handle, id: number, waitMs: number) {
    super(waitMs);
    this.#handle = handle;
    this.#id = id;
    if (newest !== undefined && typeof FinalizationRegistry !== "undefined") {
      collected ??= new FinalizationRegistry(engine.forgetPermit);
      collected.register(newest, newest.#id, newest);
    }
    newest = this;
  }

  static #expect(user: string, handle: Handle, permit: unknown): Granted {
    if (typeof permit === "object" && permit !== null && #handle in permit && isSame(permit.#handle, handle))
      return permit;
    throw new TypeError(`${user} needs a permit that the policy ${JSON.stringify(handle.name)} granted`);
  }

  static record(handle: Handle, given: unknown, outcome: Recorded): Decision {
    const permit = Granted.#expect("record", handle, given);
    const isResponse = typeof outcome === "object" && Number.isInteger(outcome?.status);
    if (isResponse ? outcome.status < 100 || outcome.status > 999 : typeof outcome !== "string") {
      throw invalid("the outcome", outcome, '"success", "failure", "ignored" or { status, headers }');
    }
    const addVerdict = isResponse ? undefined : checkedVerdict({ outcome: outcome as Verdict });
    const id = permit.#id;
    if (id === RECORDED || handle.isDisposed) return { retryInMs: null };
    const policy = handle.liveId();
    permit.#id = RECORDED;
    if (newest === permit) newest = undefined;
    else collected?.unregister(permit);
    const now = handle.clock.now();
    const isRoutine = isResponse ? engine.isRoutine(policy, outcome.status) : outcome === "success";
    if (!isRoutine || !engine.recordFast(policy, id, now)) {
      reportResponse(policy, isResponse ? outcome : undefined);
      if (Object(outcome).redirected === true) engine.reportEarlierAnswer();
      addVerdict?.();
      permit.#retry = engine.record(policy, id, now);
    }
    const retryInMs = permit.#retry?.delayMs() ?? null;
    handle.attend();
    return { retryInMs };
  }

  /** A retry that is refused may be asked for again. One that is granted is used up. */
  static acquireRetry(handle: Handle, given: unknown, reserve: boolean, now: number): number {
    const permit = Granted.#expect("retryOf", handle, given);
    const retry = permit.#retry;
    if (retry === undefined)
      throw new TypeError("retryOf needs a permit whose record gave a retryInMs, and takes it once");
    const id = engine.acquireRetry(handle.id, now, reserve, retry);
    if (id >= 0) {
      retry.free();
      permit.#retry = undefined;
    }
    return id;
  }
}

export const { record } = Granted;

function acquireFirst(handle: Handle, options: AcquireOptions, reserve: boolean, now: number): number {
  const { permits, cost = 1, priority, idempotent } = options;
  expectType("idempotent", idempotent, "boolean");
  return engine.acquire(
    handle.id,
    now,
    reserve,
    resendOf(handle, idempotent),
    checkedPermits(permits),
    checkedCost("cost", cost),
    checkedPriority(priority),
  );
}

export function acquire(handle: Handle, options: AcquireOptions): Permit {
  expectType("options", options, "object");
  refuseUnknown("option", options, ACQUIRE_OPTIONS);
  const { reserve = false, retryOf } = options;
  expectType("reserve", reserve, "boolean");
  handle.seededId();
  const now = handle.clock.now();
  const id =
    retryOf === undefined
      ? acquireFirst(handle, options, reserve, now)
      : Granted.acquireRetry(handle, retryOf, reserve, now);
  const permit: Permit =
    id >= 0
      ? new Granted(handle, id, reserve ? engine.permitWaitMs(id, now) : 0)
      : {
          permitted: false,
          code: ERROR_CODES[engine.failureCode()] as RefusalCode,
          retryAfterMs: optional(engine.failureRetryAfter()),
        };
  handle.attend();
  return permit;
}
