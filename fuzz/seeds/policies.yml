policies:
  default: &base { preset: standard, retry: { retryStatuses: [5xx, 429], waitDuration: "${WAIT:1m30s}" } }
  users:
    <<: *base
    bulkhead.adaptive: { maxLimit: "${limit}" }
limit: 40
resilience4j.retry:
  configs.slow.wait-duration: PT2S
  instances."[a.b]": { baseConfig: slow }
---
spring.config.activate.on-profile: "eu & !(test | dev)"
hystrix.command.pay.circuitBreaker.forceOpen: true
