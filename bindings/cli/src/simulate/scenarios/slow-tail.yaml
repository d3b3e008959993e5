description: All along, 2% of attempts take 1s in place of 50ms.
duration: 2m
rate: 200
workers: 40
slowRate: 2
slowLatency: 1s
