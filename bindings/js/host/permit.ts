// Permits for those who drive the loop themselves. The engine keeps nothing of one, so a lost permit leaks no memory.

import * as engine from "../generated/engine.js";
import { ERROR_CODES, invalid } from "./errors.js";
import type { Handle } from "./handle.js";
import { checkedVerdict, reportResponse } from "./outcome.js";
import type { HeadersLike, Permit, RefusalCode, Verdict } from "./types.js";
import { optional } from "./wasm.js";

export type Recorded = Verdict | { status: number; headers?: HeadersLike };

/** Lets a subclass put its private fields on a plain object, which then compares equal to a literal. */
class Plain {
  declare readonly permitted: true;
  declare readonly waitMs: number;

  constructor(waitMs: number) {
    // biome-ignore lint/correctness/noConstructorReturn: the subclass takes this object as its own
    return { permitted: true, waitMs };
  }
}

class Granted extends Plain {
  readonly #generation = engine.register(1);
  readonly #round = engine.register(2);
  readonly #hasSlot = engine.register(3) !== 0;
  readonly #started = engine.register(4);
  readonly #handle: Handle;
  readonly #timesFreed: number;
  #isSettled = false;

  constructor(handle: Handle) {
    super(engine.register(0));
    this.#handle = handle;
    this.#timesFreed = handle.timesFreed;
  }

  static record(handle: Handle, permit: unknown, outcome: Recorded): void {
    if (typeof permit !== "object" || permit === null || !(#handle in permit) || permit.#handle !== handle) {
      throw new TypeError(`record needs a permit that the policy ${JSON.stringify(handle.name)} granted`);
    }
    const isResponse = typeof outcome === "object" && Number.isInteger(outcome?.status);
    if (isResponse ? outcome.status < 100 || outcome.status > 999 : typeof outcome !== "string") {
      throw invalid("the outcome", outcome, '"success", "failure", "ignored" or { status, headers }');
    }
    const addVerdict = isResponse ? undefined : checkedVerdict({ outcome: outcome as Verdict });
    if (permit.#isSettled || permit.#timesFreed !== handle.timesFreed) return;
    permit.#isSettled = true;
    const policy = handle.id;
    const now = handle.clock.now();
    reportResponse(policy, isResponse ? outcome : undefined);
    addVerdict?.();
    engine.record(policy, permit.#generation, permit.#round, permit.#hasSlot, permit.#started, now);
    handle.attend();
  }
}

export const { record } = Granted;

export function acquire(handle: Handle, permits: number, reserve: boolean): Permit {
  const code = engine.acquire(handle.seededId(), permits, reserve, handle.clock.now());
  const permit: Permit =
    code === 0
      ? new Granted(handle)
      : {
          permitted: false,
          code: ERROR_CODES[code] as RefusalCode,
          retryAfterMs: optional(engine.register(0)),
        };
  handle.attend();
  return permit;
}
