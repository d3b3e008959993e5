# promtool test rules rules.test.yml
rule_files: [alerts.yml, envoy-rules.yml]
evaluation_interval: 30s

tests:
  - name: a breaker that stays open pages, through its probes, and clears when it closes
    interval: 30s
    input_series:
      - series: resilience4j_circuitbreaker_state{job="shop", instance="a", name="users", state="open"}
        values: 0 0 1 1 0 1 1 0 1 1 1 0+0x10
      - series: resilience4j_circuitbreaker_state{job="shop", instance="b", name="users", state="open"}
        values: 0+0x21
      # One open wait, and then its probes succeed.
      - series: resilience4j_circuitbreaker_state{job="shop", instance="a", name="brief", state="open"}
        values: 0 0 1 1 1 1 0+0x15
    alert_rule_test:
      - { alertname: CircuitBreakerOpen, eval_time: 3m, exp_alerts: [] }
      - alertname: CircuitBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, name: users }
            exp_annotations: { summary: "shop: the circuit breaker of users is open" }
      - { alertname: CircuitBreakerOpen, eval_time: 7m, exp_alerts: [] }

  - name: retries on over a fifth of calls warn, and clear
    interval: 1m
    input_series:
      - series: resilience4j_retry_calls_total{job="shop", name="users", kind="successful_without_retry"}
        values: 0+75x30
      - series: resilience4j_retry_calls_total{job="shop", name="users", kind="successful_with_retry"}
        values: 0+15x15 225+0x14
      - series: resilience4j_retry_calls_total{job="shop", name="users", kind="failed_with_retry"}
        values: 0+10x15 150+0x14
      - series: resilience4j_retry_calls_total{job="shop", name="under", kind="successful_without_retry"}
        values: 0+81x30
      - series: resilience4j_retry_calls_total{job="shop", name="under", kind="successful_with_retry"}
        values: 0+19x30
      - series: resilience4j_retry_calls_total{job="shop", name="idle", kind="successful_with_retry"}
        values: 7+0x30
    alert_rule_test:
      - { alertname: HighRetryRate, eval_time: 4m, exp_alerts: [] }
      - alertname: HighRetryRate
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, name: users }
            exp_annotations: { summary: "shop: 25% of calls to users need a retry" }
      - { alertname: HighRetryRate, eval_time: 20m, exp_alerts: [] }

  - name: timeouts of over a tenth of attempts warn, and clear
    interval: 1m
    input_series:
      - series: resilience4j_timelimiter_calls_total{job="shop", name="users", kind="successful"}
        values: 0+88x30
      - series: resilience4j_timelimiter_calls_total{job="shop", name="users", kind="timeout"}
        values: 0+12x15 180+0x14
      - series: resilience4j_timelimiter_calls_total{job="shop", name="under", kind="failed"}
        values: 0+91x30
      - series: resilience4j_timelimiter_calls_total{job="shop", name="under", kind="timeout"}
        values: 0+9x30
    alert_rule_test:
      - { alertname: HighTimeoutRate, eval_time: 4m, exp_alerts: [] }
      - alertname: HighTimeoutRate
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, name: users }
            exp_annotations: { summary: "shop: 12% of attempts on users time out" }
      - { alertname: HighTimeoutRate, eval_time: 20m, exp_alerts: [] }

  - name: Envoy's integers become the usual series
    interval: 1m
    input_series:
      - { series: 'tripline_circuitbreaker_calls_microseconds_total{name="a", kind="failed"}', values: "1500000" }
      - { series: 'tripline_call_duration_microseconds_total{name="a"}', values: "250000" }
      - { series: 'tripline_circuitbreaker_failure_rate_shifted_basis_points{name="a"}', values: "5100" }
      - { series: 'tripline_circuitbreaker_slow_call_rate_shifted_basis_points{name="a"}', values: "0" }
      - { series: 'tripline_ratelimiter_free_permissions{name="a"}', values: "0" }
      - { series: 'resilience4j_ratelimiter_waiting_threads{name="a"}', values: "3" }
    promql_expr_test:
      - expr: '{__name__=~".*_sum|.*_rate|.*_available_permissions"}'
        eval_time: 1m
        exp_samples:
          - { labels: 'resilience4j_circuitbreaker_calls_seconds_sum{name="a", kind="failed"}', value: 1.5 }
          - { labels: 'tripline_call_duration_seconds_sum{name="a"}', value: 0.25 }
          - { labels: 'resilience4j_circuitbreaker_failure_rate{name="a"}', value: 50 }
          - { labels: 'resilience4j_circuitbreaker_slow_call_rate{name="a"}', value: -1 }
          - { labels: 'resilience4j_ratelimiter_available_permissions{name="a"}', value: -3 }

  - name: keys that overflow warn at once, and chaos once it has been left on
    interval: 1m
    input_series:
      - series: tripline_key_overflows_total{job="shop", name="search"}
        values: 0 0 0 4+0x70
      - series: tripline_chaos_faults_total{job="shop", name="users", kind="error"}
        values: 0+5x70
    alert_rule_test:
      - { alertname: TooManyKeys, eval_time: 2m, exp_alerts: [] }
      - alertname: TooManyKeys
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, name: search }
            exp_annotations: { summary: "shop: new keys of search share one policy, because maxKeys is reached" }
      - { alertname: TooManyKeys, eval_time: 10m, exp_alerts: [] }
      - { alertname: ChaosIsOn, eval_time: 30m, exp_alerts: [] }
      - alertname: ChaosIsOn
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, name: users }
            exp_annotations: { summary: "shop: chaos has been injecting faults into users for an hour" }

  - name: without stats_tags, Envoy's series get their labels back and set off the alerts
    interval: 30s
    input_series:
      - series: resilience4j_circuitbreaker_state_state_open__name_flight_search_{job="mesh"}
        values: 1+0x10
      - series: resilience4j_circuitbreaker_state_state_half_open__name_flight_search_{job="mesh"}
        values: 0+0x10
      - series: tripline_call_duration_seconds_bucket_le_0_025__name_a_{job="mesh"}
        values: 3+0x10
      - series: tripline_call_duration_seconds_bucket_le__Inf__name_a_{job="mesh"}
        values: 5+0x10
      - series: tripline_key_overflows_total_name_a_{job="mesh"}
        values: 2+0x10
    promql_expr_test:
      - expr: tripline_call_duration_seconds_bucket or tripline_key_overflows_total
        eval_time: 1m
        exp_samples:
          - { labels: 'tripline_call_duration_seconds_bucket{job="mesh", name="a", le="0.025"}', value: 3 }
          - { labels: 'tripline_call_duration_seconds_bucket{job="mesh", name="a", le="+Inf"}', value: 5 }
          - { labels: 'tripline_key_overflows_total{job="mesh", name="a"}', value: 2 }
    alert_rule_test:
      - alertname: CircuitBreakerOpen
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: mesh, name: flight_search }
            exp_annotations: { summary: "mesh: the circuit breaker of flight_search is open" }
