// Reports what an attempt returned or threw, with the word of the user's classifiers.

import * as engine from "../../generated/engine.js";
import type { Attempt } from "../call/attempt.js";
import type { Classification, Classifier } from "../types.js";
import { checkedVerdict, reportError, reportResponse, reportValue } from "./report.js";
import { discard, type ResponseLike, responseIn, statusOf } from "./responses.js";

const NOT_THE_UPSTREAM: Classification = { outcome: "ignored", retry: false };

/** What an attempt returned or threw. */
export interface Result {
  threw: boolean;
  value: unknown;
  /** It may be another client's than fetch's, so read its status from `status`. */
  response: Response | undefined;
  /** The response's, or 0. */
  status: number;
}

/** A stream's first item is data, even if it looks like a response. */
function responseOf(attempt: Attempt, value: unknown): ResponseLike | undefined {
  return attempt.response ?? (attempt.body === undefined ? responseIn(value) : undefined);
}

/** Whether a value needs no report, which is the common case. */
export function isPlainSuccess(policy: number, attempt: Attempt, value: unknown): boolean {
  const response = responseOf(attempt, value);
  return response === undefined || engine.isRoutine(policy, statusOf(response));
}

/**
 * Leaves the report in the engine for `finish`, and gives the result that the call goes on with. The call's
 * classifier is asked first, then the policy's. What they leave open follows the engine's table.
 */
export function report(
  policy: number,
  attempt: Attempt,
  threw: boolean,
  value: unknown,
  callClassify?: Classifier<never>,
  policyClassify?: Classifier<never>,
): Result {
  try {
    const response = responseOf(attempt, threw ? undefined : value);
    const asked = threw ? { error: value } : { value: value as never };
    const said = attempt.isMalformed ? NOT_THE_UPSTREAM : callClassify?.(asked) || policyClassify?.(asked);
    const addVerdict = said ? checkedVerdict(said) : undefined;
    if (threw) reportError(policy, value, attempt);
    else reportValue(policy, response, attempt, !said && isPlainSuccess(policy, attempt, value));
    addVerdict?.();
    return { threw, value, response: response as Response | undefined, status: statusOf(response) };
  } catch (error) {
    // A classifier or a getter threw. That is the caller's bug, and the caller's to see.
    discard(attempt.response ?? value);
    reportResponse(policy, undefined);
    checkedVerdict(NOT_THE_UPSTREAM)();
    return { threw: true, value: error, response: undefined, status: 0 };
  }
}
