description: >-
  For ten seconds, callers send more than twice what the upstream can serve. Its gateway gives up on a call
  after 5s, but the work stays in the queue.
duration: 2m
rate: 250
queue: 5000
gatewayTimeout: 5s
changes:
  - { at: 20s, rate: 900 }
  - { at: 30s, rate: 250 }
