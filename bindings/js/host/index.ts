export { type Clock, ManualClock } from "./clock.js";
export { type ErrorCode, errorCode, ResilienceError, SettingsError } from "./errors.js";
export type { PolicyEvents } from "./events.js";
export { type HttpReply, httpReply, parseRetryAfter } from "./http.js";
export { Policy } from "./policy.js";
export * from "./registry.js";
export type {
  BulkheadSettings,
  CircuitBreakerSettings,
  Duration,
  EffectiveSettings,
  RateLimiterSettings,
  RetrySettings,
  Settings,
  State,
  TimeLimiterSettings,
} from "./settings.js";
export type {
  AttemptContext,
  CallOptions,
  Classification,
  Classifier,
  FetchOptions,
  Logger,
  Permit,
  PolicyOptions,
  Snapshot,
} from "./types.js";
