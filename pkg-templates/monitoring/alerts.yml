# Prometheus alerts for tripline, in any host. docs/runbook.md says what to do about each.
# `critical` is meant to page someone, and `warning` to open a ticket.
groups:
  - name: tripline
    rules:
      - alert: CircuitBreakerOpen
        # An open breaker is half-open while it probes. Looking back a minute keeps that from resetting `for`,
        # and uses up one of its minutes: a breaker pages if it is still opening after two.
        expr: max by (job, name) (max_over_time(resilience4j_circuitbreaker_state{state="open"}[1m])) == 1
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }}: the circuit breaker of {{ $labels.name }} is open"

      - alert: HighRetryRate
        expr: |
          sum by (job, name) (rate(resilience4j_retry_calls_total{kind=~"successful_with_retry|failed_with_retry"}[5m]))
            / sum by (job, name) (rate(resilience4j_retry_calls_total[5m]))
            > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: {{ $value | humanizePercentage }} of calls to {{ $labels.name }} need a retry"

      - alert: HighTimeoutRate
        expr: |
          sum by (job, name) (rate(resilience4j_timelimiter_calls_total{kind="timeout"}[5m]))
            / sum by (job, name) (rate(resilience4j_timelimiter_calls_total[5m]))
            > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: {{ $value | humanizePercentage }} of attempts on {{ $labels.name }} time out"

      - alert: TooManyKeys
        expr: sum by (job, name) (rate(tripline_key_overflows_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: new keys of {{ $labels.name }} share one policy, because maxKeys is reached"

      - alert: ChaosIsOn
        expr: sum by (job, name) (rate(tripline_chaos_faults_total[5m])) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}: chaos has been injecting faults into {{ $labels.name }} for an hour"
