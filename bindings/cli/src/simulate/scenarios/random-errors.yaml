description: For a minute, 30% of attempts get a 503 at random. A retry is likely to succeed.
duration: 2m
rate: 200
changes:
  - { at: 20s, errorRate: 30 }
  - { at: 80s, errorRate: 0 }
