// Most small bodies arrive together with their headers, and need no watching. A `Response` does not show that,
// but undici, which is Node's fetch, publishes its requests.

import { nodeProcess } from "../runtime.js";

/** undici's own record of a request. */
export interface SentRequest {
  readonly completed: boolean;
}

let isSubscribed = false;
let lastCreated: SentRequest | undefined;
let lastAnswered: SentRequest | undefined;

/** Call this just before `fetch`, and `requestJustSent` just after. */
export function expectRequest(): void {
  lastCreated = undefined;
  if (isSubscribed) return;
  isSubscribed = true;
  const channels = nodeProcess?.getBuiltinModule?.("node:diagnostics_channel");
  channels?.subscribe("undici:request:create", (message) => {
    lastCreated = (message as { request: SentRequest }).request;
  });
  channels?.subscribe("undici:request:headers", (message) => {
    lastAnswered = (message as { request: SentRequest }).request;
  });
}

export function requestJustSent(): SentRequest | undefined {
  return lastCreated;
}

/**
 * Whether the response that fetch has just given is known to have wholly arrived. After a redirect or an
 * interceptor's retry it answers another request than `sent`, and is not known to.
 */
export function hasArrived(sent: SentRequest | undefined): boolean {
  return sent !== undefined && sent === lastAnswered && sent.completed;
}
