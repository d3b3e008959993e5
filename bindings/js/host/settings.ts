// The shape of a policy's settings. The engine reads and checks them; docs/settings.md explains each key.

/** Milliseconds, or text such as `"500ms"`, `"1.5s"`, `"1m30s"` or `"PT10S"`. */
export type Duration = number | string;

export const STATES = ["CLOSED", "OPEN", "HALF_OPEN", "FORCED_OPEN", "DISABLED", "METRICS_ONLY"] as const;
export type State = (typeof STATES)[number];

/** Statuses such as `503`, or classes such as `"5xx"`. */
export type Statuses = readonly (number | string)[];

export interface CircuitBreakerSettings<Time = Duration> {
  slidingWindowType?: "COUNT_BASED" | "TIME_BASED";
  slidingWindowSize?: number;
  minimumNumberOfCalls?: number;
  failureRateThreshold?: number;
  slowCallRateThreshold?: number;
  slowCallDurationThreshold?: Time;
  consecutiveFailures?: number;
  waitDurationInOpenState?: Time;
  enableExponentialBackoff?: boolean;
  exponentialBackoffMultiplier?: number;
  exponentialMaxWaitDurationInOpenState?: Time;
  enableRandomizedWait?: boolean;
  randomizedWaitFactor?: number;
  automaticTransitionFromOpenToHalfOpenEnabled?: boolean;
  permittedNumberOfCallsInHalfOpenState?: number;
  maxWaitDurationInHalfOpenState?: Time;
  transitionToStateAfterWaitDuration?: "OPEN" | "CLOSED";
  rampUpDuration?: Time;
  initialState?: State;
  failureStatuses?: Statuses;
  recordExceptions?: readonly string[];
  ignoreExceptions?: readonly string[];
  registerHealthIndicator?: boolean;
  allowHealthIndicatorToFail?: boolean;
}

export interface RetrySettings<Time = Duration> {
  maxAttempts?: number;
  waitDuration?: Time;
  enableExponentialBackoff?: boolean;
  exponentialBackoffMultiplier?: number;
  maxWaitDuration?: Time;
  exponentialMaxWaitDuration?: Time;
  enableRandomizedWait?: boolean;
  randomizedWaitFactor?: number;
  jitter?: "none" | "full" | "equal" | "decorrelated";
  maxRetryAfter?: Time;
  retryAfterScope?: "call" | "policy";
  budget?: boolean | { ratio?: number; minRetries?: number };
  retryStatuses?: Statuses;
  retryMethods?: readonly string[];
  idempotent?: boolean;
  trustIdempotencyKey?: boolean;
  retryExceptions?: readonly string[];
  ignoreExceptions?: readonly string[];
  failAfterMaxAttempts?: boolean;
}

export interface TimeLimiterSettings<Time = Duration> {
  timeoutDuration?: Time;
  totalDuration?: Time;
  cancelRunningFuture?: boolean;
}

export interface BulkheadSettings<Time = Duration> {
  maxConcurrentCalls?: number;
  maxWaitDuration?: Time;
  queueCapacity?: number;
  adaptive?: boolean | { minLimit?: number; maxLimit?: number };
}

export interface RateLimiterSettings<Time = Duration> {
  limitForPeriod?: number;
  limitRefreshPeriod?: Time;
  timeoutDuration?: Time;
  scope?: "instance" | "fleet";
  registerHealthIndicator?: boolean;
  allowHealthIndicatorToFail?: boolean;
}

export interface HedgeSettings<Time = Duration> {
  delay?: Time;
  percentile?: number;
}

/** The fixed response of the Envoy filter. In JavaScript, a call takes a `fallback` function instead. */
export interface FallbackSettings {
  status?: number;
  body?: string;
  contentType?: string;
  headers?: Record<string, string>;
}

/** The settings in force: defaults filled in, durations in milliseconds. A part that is off is absent. */
export interface EffectiveSettings<Time = number> {
  circuitBreaker?: CircuitBreakerSettings<Time>;
  retry?: RetrySettings<Time>;
  timeLimiter?: TimeLimiterSettings<Time>;
  bulkhead?: BulkheadSettings<Time>;
  rateLimiter?: RateLimiterSettings<Time>;
  hedge?: HedgeSettings<Time>;
  fallback?: FallbackSettings;
}

/** A policy's settings. A part that is absent is off; `true` gives its defaults, `false` drops a preset's. */
export type Settings = { preset?: "standard" | "aggressive" | "conservative" } & {
  [Part in keyof EffectiveSettings]?: EffectiveSettings<Duration>[Part] | boolean;
};
