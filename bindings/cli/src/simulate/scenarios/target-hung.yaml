description: For a minute, the first of three targets never answers.
duration: 2m
rate: 200
workers: 200
targets: [first, second, third]
changes:
  - { at: 20s, target: first, hangRate: 100 }
  - { at: 80s, target: first, hangRate: 0 }
