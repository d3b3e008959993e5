description: Four times, the upstream fails nine calls in ten for 8s, and is then well for 8s.
duration: 2m
rate: 200
changes:
  - { at: 20s, errorRate: 90 }
  - { at: 28s, errorRate: 0 }
  - { at: 36s, errorRate: 90 }
  - { at: 44s, errorRate: 0 }
  - { at: 52s, errorRate: 90 }
  - { at: 60s, errorRate: 0 }
  - { at: 68s, errorRate: 90 }
  - { at: 76s, errorRate: 0 }
