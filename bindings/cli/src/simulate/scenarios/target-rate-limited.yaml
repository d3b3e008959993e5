description: For a minute, the first of three targets takes 20 calls a second, and answers the rest with a 429.
duration: 2m
rate: 200
workers: 200
targets: [first, second, third]
changes:
  - { at: 20s, target: first, quota: 20 }
  - { at: 80s, target: first, quota: false }
