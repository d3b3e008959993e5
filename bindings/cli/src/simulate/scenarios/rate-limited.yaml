description: >-
  The upstream takes 500 calls in each 5s, and answers the rest with a 429 and Retry-After. For a minute,
  callers send half as many again.
duration: 2m
rate: 50
quota: 500
quotaPeriod: 5s
changes:
  - { at: 20s, rate: 150 }
  - { at: 80s, rate: 50 }
