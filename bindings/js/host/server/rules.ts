// What `tripline/server` asks of the engine.

import * as engine from "../../generated/engine.js";
import { optionalDuration } from "../arguments.js";
import { checkedPriority } from "../call/options.js";
import type { FailureDetails } from "../errors.js";
import type { Handle } from "../handle.js";
import { type HttpReply, replyFor } from "../http.js";
import type { Priority } from "../types.js";

/** @internal */
export const serverRules = {
  duration: optionalDuration,

  /** How a request fails that the process has no time for; undefined if it may begin. */
  shed(
    handle: Handle,
    priority: Priority,
    delayMs: number,
    peakMs: number,
    limitMs: number,
  ): FailureDetails | undefined {
    const retryAfterMs = engine.shed(handle.liveId(), checkedPriority(priority), delayMs, peakMs, limitMs);
    handle.attend();
    if (retryAfterMs < 0) return undefined;
    return { code: "BULKHEAD_FULL", policy: handle.name, attempts: 0, retryAfterMs, mayHaveExecuted: false };
  },

  /** The policy's fallback response, or else the problem that tells of the failure. */
  reply(handle: Handle, failure: FailureDetails): HttpReply {
    const fallback: HttpReply | undefined = handle.isFreed
      ? undefined
      : engine.fallbackReply(handle.id, failure.code);
    handle.attend();
    return fallback ?? replyFor(failure);
  },
};
