# The policies that docs/tuning.md compares. Try: tripline simulate policies.yaml --scenario overload
policies:
  retries:
    retry: { maxAttempts: 3, waitDuration: 200ms, jitter: full }
  budget:
    retry: { maxAttempts: 3, waitDuration: 200ms, jitter: full, budget: true }
  standard:
    preset: standard
  aggressive:
    preset: aggressive
  ramp-up:
    preset: standard
    circuitBreaker: { rampUpDuration: 10s }
  fixed:
    bulkhead: { maxConcurrentCalls: 100 }
  adaptive:
    bulkhead: { adaptive: true }
  hedged:
    hedge: { percentile: 95 }
  paced:
    retry: { maxAttempts: 3, waitDuration: 200ms, jitter: full, retryAfterScope: policy }
    timeLimiter: { totalDuration: 10s }
