description: For a minute, the first of three targets answers every call with a 503.
duration: 2m
rate: 200
workers: 200
targets: [first, second, third]
changes:
  - { at: 20s, target: first, errorRate: 100 }
  - { at: 80s, target: first, errorRate: 0 }
