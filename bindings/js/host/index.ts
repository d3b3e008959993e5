export type * from "../generated/settings.js";
export { type Clock, ManualClock } from "./clock.js";
export { type ErrorCode, errorCode, ResilienceError, SettingsError } from "./errors.js";
export type { PolicyEvents, RegistryEvents } from "./events.js";
export { type HttpReply, httpReply, parseRetryAfter } from "./http.js";
/** @internal */
export { internals } from "./internals.js";
export { Policy } from "./policy.js";
export * from "./registry.js";
export type { State } from "./settings.js";
export type {
  AttemptContext,
  CallOptions,
  Classification,
  Classifier,
  FetchOptions,
  Logger,
  Permit,
  PolicyOptions,
  RefusalCode,
  Snapshot,
  Verdict,
} from "./types.js";
