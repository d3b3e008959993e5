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

  # Istio's and Envoy Gateway's bootstraps have no stats_tags for the filter, so Envoy leaves the labels in the names:
  # tripline_refusals_total_code_RATE_LIMITED__name_flights_. These rules take them out for the alerts and the dashboard.
  - name: tripline-envoy-without-tags
    rules:
      - record: resilience4j_circuitbreaker_state
        expr: |
          label_replace(label_replace({__name__=~"resilience4j_circuitbreaker_state_state_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "state", "$1", "__name__", ".+?_state_state_(.+?)__name_.*")
      - record: resilience4j_circuitbreaker_calls_seconds_count
        expr: |
          label_replace(label_replace({__name__=~"resilience4j_circuitbreaker_calls_seconds_count_kind_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "kind", "$1", "__name__", ".+?_kind_(.+?)__name_.*")
      - record: resilience4j_retry_calls_total
        expr: |
          label_replace(label_replace({__name__=~"resilience4j_retry_calls_total_kind_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "kind", "$1", "__name__", ".+?_kind_(.+?)__name_.*")
      - record: resilience4j_timelimiter_calls_total
        expr: |
          label_replace(label_replace({__name__=~"resilience4j_timelimiter_calls_total_kind_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "kind", "$1", "__name__", ".+?_kind_(.+?)__name_.*")
      - record: tripline_fallbacks_total
        expr: |
          label_replace(label_replace({__name__=~"tripline_fallbacks_total_kind_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "kind", "$1", "__name__", ".+?_kind_(.+?)__name_.*")
      - record: tripline_refusals_total
        expr: |
          label_replace(label_replace({__name__=~"tripline_refusals_total_code_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "code", "$1", "__name__", ".+?_code_(.+?)__name_.*")
      - record: tripline_chaos_faults_total
        expr: |
          label_replace(label_replace({__name__=~"tripline_chaos_faults_total_kind_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "kind", "$1", "__name__", ".+?_kind_(.+?)__name_.*")
      - record: tripline_key_overflows_total
        expr: label_replace({__name__=~"tripline_key_overflows_total_name_.+"}, "name", "$1", "__name__", ".+?_name_(.*)_")
      - record: tripline_call_duration_seconds_bucket
        expr: |
          label_replace(label_replace(label_replace(label_replace({__name__=~"tripline_call_duration_seconds_bucket_le_.+"},
            "name", "$1", "__name__", ".+?__name_(.*)_"),
            "le", "$1", "__name__", ".+?_le_(.+?)__name_.*"),
            "le", "$1.$2", "le", "([0-9]+)_([0-9]+)"),
            "le", "+Inf", "le", "_Inf")
