version: @project.version@
spring.config.import: optional:classpath:more.yml
spring.cloud.circuitbreaker.resilience4j.disableTimeLimiterMap: { a: true }
spring.cloud.gateway.routes:
  - id: a
    filters: ["Retry=3,BAD_GATEWAY,GET,10ms,50ms,2", { name: CircuitBreaker, args: { name: b, statusCodes: [500] } }]
zuul: { semaphore.maxSemaphores: 5, ribbonIsolationStrategy: THREAD }
a.ribbon.ReadTimeout: 100
