{ duration: 9s, rate: 5, targets: [a, b], workers: 2, queue: 1, spread: 1, quota: 3, quotaPeriod: 1s, gatewayTimeout: 2s,
  changes: [{ at: 1s, target: a, errorRate: 50%, hangRate: 20 }, { at: 3s, slowRate: 30, slowLatency: 4s, latency: 1 }] }
