description: For a minute, the first of three targets takes ten times as long.
duration: 2m
rate: 200
workers: 200
targets: [first, second, third]
changes:
  - { at: 20s, target: first, latency: 500ms }
  - { at: 80s, target: first, latency: 50ms }
