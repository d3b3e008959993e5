policies:
  # Fixed numbers and short waits, so that the tour in run.mjs takes seconds. Most routes need only `preset: standard`.
  amadeus:
    circuitBreaker:
      slidingWindowSize: 10
      minimumNumberOfCalls: 5
      waitDurationInOpenState: 2s
      permittedNumberOfCallsInHalfOpenState: 3
    retry: { maxAttempts: 3, waitDuration: 100ms, exponentialBackoffMultiplier: 2 }
    timeLimiter: { timeoutDuration: 2s, totalDuration: 10s }

  # Does not retry, and has something to show when its backend is down.
  recommendations:
    circuitBreaker: { slidingWindowSize: 10, minimumNumberOfCalls: 5, waitDurationInOpenState: 2s }
    timeLimiter: { timeoutDuration: 1s }
    bulkhead: { maxConcurrentCalls: 10, maxWaitDuration: 100ms }
    fallback: { contentType: application/json, body: '{"popular":["Lisbon","Kyoto"]}' }
