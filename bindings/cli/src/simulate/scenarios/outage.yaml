description: For a minute, the upstream answers every call with a 503.
duration: 2m
rate: 200
changes:
  - { at: 20s, errorRate: 100 }
  - { at: 80s, errorRate: 0 }
