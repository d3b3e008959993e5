# Envoy's stats are unsigned integers, so the filter exports five series in other units.
# These rules give them the names and units that they have in the other hosts.
groups:
  - name: tripline-envoy
    rules:
      - record: resilience4j_circuitbreaker_calls_seconds_sum
        expr: tripline_circuitbreaker_calls_microseconds_total / 1e6
      - record: tripline_call_duration_seconds_sum
        expr: tripline_call_duration_microseconds_total / 1e6
      - record: resilience4j_circuitbreaker_failure_rate
        expr: tripline_circuitbreaker_failure_rate_shifted_basis_points / 100 - 1
      - record: resilience4j_circuitbreaker_slow_call_rate
        expr: tripline_circuitbreaker_slow_call_rate_shifted_basis_points / 100 - 1
      - record: resilience4j_ratelimiter_available_permissions
        expr: tripline_ratelimiter_free_permissions - resilience4j_ratelimiter_waiting_threads
