# Prometheus alerting rules. They expect one job for each deployment; fit the thresholds to your traffic.
groups:
  - name: sandpost
    rules:
      - alert: SandpostDown
        expr: up{job=~"sandpost.*"} == 0
        for: 2m
      - alert: SandpostNotReady
        expr: sandpost_ready == 0
        for: 2m
      - alert: SandpostEventsFailed
        expr: max by (job) (sandpost_failed_queue_depth) > 0
      - alert: SandpostBacklogGrows
        expr: max by (job, route) (sandpost_backlog > 1000 and deriv(sandpost_backlog[10m]) > 0)
        for: 10m
      - alert: SandpostEventsAreLate
        expr: histogram_quantile(0.99, sum by (job, route, le) (rate(sandpost_event_age_seconds_bucket[5m]))) > 60
        for: 10m
      - alert: SandpostRetriesPileUp
        expr: max by (job, route) (sandpost_retries_waiting) > 100
        for: 15m
      - alert: SandpostShedsEvents
        expr: increase(sandpost_events_total{outcome="dropped"}[5m]) > 0
      - alert: SandpostRefusedAReload
        expr: increase(sandpost_reloads_total{outcome="refused"}[15m]) > 0
      - alert: SandpostVersionsDiffer
        expr: count by (job, plugin) (count by (job, plugin, hash) (sandpost_plugin_info)) > 1
        for: 15m
