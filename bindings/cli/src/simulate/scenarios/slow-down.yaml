description: For a minute, the upstream takes 8s in place of 50ms. It has workers to spare.
duration: 2m
rate: 200
workers: 2000
changes:
  - { at: 20s, latency: 8s }
  - { at: 80s, latency: 50ms }
