hystrix:
  command:
    default:
      circuitBreaker:
        requestVolumeThreshold: 10
        errorThresholdPercentage: 50
        sleepWindowInMilliseconds: 5000
      execution.isolation:
        thread.timeoutInMilliseconds: 1000
        # Three dependencies with 20 slots each can hold at most 60 of the gateway's 100 workers.
        strategy: SEMAPHORE
        semaphore.maxConcurrentRequests: 20
    users:
      circuitBreaker.enabled: true
    payments:
      circuitBreaker.enabled: true
    recommendations:
      circuitBreaker.enabled: true
