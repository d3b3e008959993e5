policies:
  upstream:
    preset: standard
    bulkhead: { maxConcurrentCalls: 100, maxWaitDuration: 100ms }
    fallback: { contentType: application/json, body: '{"flights":[],"degraded":true}' }
