# A Spring Boot file, as a team that uses Resilience4j has it. Only `retryStatuses` is tripline's own.
resilience4j:
  circuitbreaker:
    instances:
      amadeus:
        slidingWindowSize: 10
        minimumNumberOfCalls: 5
        failureRateThreshold: 50
        waitDurationInOpenState: 10s
        permittedNumberOfCallsInHalfOpenState: 3
  retry:
    instances:
      amadeus:
        maxAttempts: 3
        waitDuration: 1s
        exponentialBackoffMultiplier: 2
        maxWaitDuration: 10s
        retryStatuses: [503, 504]
  timelimiter:
    instances:
      amadeus:
        timeoutDuration: 10s
        cancelRunningFuture: true
---
# Shorter waits, so that the demo is over in seconds.
spring.config.activate.on-profile: demo
resilience4j:
  circuitbreaker.instances.amadeus.waitDurationInOpenState: 2s
  retry.instances.amadeus.waitDuration: 200ms
  timelimiter.instances.amadeus.timeoutDuration: 1s
