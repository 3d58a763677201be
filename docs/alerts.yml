# Example Prometheus alert rules. Scrape one API's /metrics with a finance or admin key.
groups:
  - name: planyard
    rules:
      - alert: PlanyardQueueHeld
        expr: planyard_provider_hold{scope="*"} == 1 and on() planyard_runs_due > 0
        for: 2m
        annotations:
          summary: The key, billing or a spend limit is holding every run. Any waiting run's reason says which.
      - alert: PlanyardNoWorkers
        expr: planyard_workers == 0
        for: 1m
        annotations:
          summary: No worker has a fresh heartbeat.
      - alert: PlanyardStalled
        expr: planyard_queue_age_seconds > 120 and planyard_turns_in_flight == 0
        for: 2m
        annotations:
          summary: Runs are due and nothing is taking them. Check Redis and the workers' logs.
      - alert: PlanyardManyRetries
        expr: sum(rate(planyard_retries_total[15m])) / sum(rate(planyard_attempts_total[15m])) > 0.2
        for: 15m
        annotations:
          summary: More than a fifth of attempts are being retried.
      - alert: PlanyardCacheHitRateLow
        expr: >
          sum(rate(planyard_tokens_total{kind="cache_read_input"}[1h]))
          / sum(rate(planyard_tokens_total{kind=~"cache_.*"}[1h])) < 0.5
        for: 1h
        annotations:
          summary: Most cached input is being written, not read. Turns may be more than five minutes apart.
      - alert: PlanyardSlowTurns
        expr: histogram_quantile(0.9, rate(planyard_turn_seconds_bucket[30m])) > 240
        for: 30m
        annotations:
          summary: Turns are nearing the cache's five minutes. Consider cache_ttl = "1h".
      - alert: PlanyardTurnLimit
        expr: sum(increase(planyard_turn_limit_endings_total[6h])) / sum(increase(planyard_runs_ended_total[6h])) > 0.3
        annotations:
          summary: Many runs are wrapping up at their turn limit. Consider raising max_turns.
      - alert: PlanyardAdvisorErrors
        expr: sum(increase(planyard_advisor_errors_total{code!="max_uses_exceeded"}[30m])) > 10
        annotations:
          summary: Plans are being made without advice.
      - alert: PlanyardRefusals
        expr: sum(increase(planyard_refusals_total[1h])) > 10
        annotations:
          summary: The model is refusing requests. A profile with fallbacks may help.
      - alert: PlanyardUnpricedModel
        expr: planyard_unpriced_iterations_total > 0 unless planyard_unpriced_iterations_total == planyard_unpriced_iterations_total offset 1h
        annotations:
          summary: A response came from a model with no price. Add it to planyard.toml.
      - alert: PlanyardDeliveriesFailed
        expr: planyard_failed_deliveries > 0
        annotations:
          summary: A ticket comment or a callback was given up. `planyard deliveries list --status failed` says why.
      - alert: PlanyardSpendRate
        expr: sum(increase(planyard_spend_usd_total[1h])) > 100
        annotations:
          summary: More than $100 was spent in the last hour.
