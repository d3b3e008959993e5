description: For a minute, a quarter of the attempts are never answered. The others are as quick as ever.
duration: 2m
rate: 200
changes:
  - { at: 20s, hangRate: 25 }
  - { at: 80s, hangRate: 0 }
