// Reports what an attempt returned or threw, with the word of the user's classifier.

import type { Attempt } from "./attempt.js";
import { checkedVerdict, discard, isResponse, reportError, reportResponse } from "./outcome.js";
import type { Classification, Classifier } from "./types.js";

const NOT_THE_UPSTREAM: Classification = { outcome: "ignored", retry: false };

/** What an attempt returned or threw. */
export interface Result {
  threw: boolean;
  value: unknown;
  response: Response | undefined;
}

/** Leaves the report in the engine for `finish`, and gives the result that the call goes on with. */
export function report(
  policy: number,
  attempt: Attempt,
  threw: boolean,
  value: unknown,
  classify: Classifier<never> | undefined,
): Result {
  try {
    const response = attempt.response ?? (!threw && isResponse(value) ? value : undefined);
    const said = attempt.isMalformed
      ? NOT_THE_UPSTREAM
      : classify?.(threw ? { error: value } : { value: value as never });
    const addVerdict = said ? checkedVerdict(said) : undefined;
    if (threw) reportError(policy, value, attempt);
    else reportResponse(policy, response);
    addVerdict?.();
    return { threw, value, response };
  } catch (error) {
    // A classifier or a getter threw. That is the caller's bug, and the caller's to see.
    discard(attempt.response ?? value);
    reportResponse(policy, undefined);
    checkedVerdict(NOT_THE_UPSTREAM)();
    return { threw: true, value: error, response: undefined };
  }
}
