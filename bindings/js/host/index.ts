export type * from "../generated/settings.js";
export { type ErrorCode, errorCode, ResilienceError, SettingsError, type TargetCause } from "./errors.js";
export type { PolicyEvents, RegistryEvents } from "./events.js";
export { Failover, type FailoverContext } from "./failover/failover.js";
export { type HttpReply, httpReply, parseRetryAfter } from "./http.js";
/** @internal */
export { internals } from "./internals.js";
export { Policy } from "./policy.js";
export * from "./registry.js";
export type { State } from "./settings.js";
export { type Clock, ManualClock } from "./time/clock.js";
export type {
  AcquireOptions,
  AttemptContext,
  CallOptions,
  Classification,
  Classifier,
  Decision,
  FetchOptions,
  FetchTarget,
  Logger,
  Notice,
  Permit,
  PolicyOptions,
  Priority,
  RefusalCode,
  Snapshot,
  Verdict,
} from "./types.js";
export { protect } from "./wrap.js";
