description: For a minute, the upstream has half its workers, and can serve 200 of the 300 calls a second.
duration: 2m
rate: 300
changes:
  - { at: 20s, workers: 10 }
  - { at: 80s, workers: 20 }
