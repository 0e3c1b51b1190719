# Prometheus alerting rules; fit the thresholds to your traffic. One job may scrape many deployments and other programs,
# as on Kubernetes, so a deployment is told by the `name` that its hosts report, within a job and a namespace.
groups:
  - name: sandpost
    rules:
      # A target is a host if it has answered as one. One that never has is known only by its job's name.
      - alert: SandpostDown
        expr: up == 0 and (last_over_time(sandpost_ready[1d]) or up{job=~"sandpost.*"})
        for: 2m
      - alert: SandpostNotReady
        expr: sandpost_ready == 0
        for: 2m
      - alert: SandpostEventsFailed
        expr: |
          max by (job, namespace, name) (
            sandpost_failed_queue_depth * on (job, instance) group_left (name) sandpost_host_info
          ) > 0
      - alert: SandpostBacklogGrows
        expr: |
          max by (job, namespace, name, route) (
            (sandpost_backlog > 1000 and deriv(sandpost_backlog[10m]) > 0)
            * on (job, instance) group_left (name) sandpost_host_info
          )
        for: 10m
      - alert: SandpostEventsAreLate
        expr: |
          histogram_quantile(0.99, sum by (job, namespace, name, route, le) (
            rate(sandpost_event_age_seconds_bucket[5m])
            * on (job, instance) group_left (name) sandpost_host_info
          )) > 60
        for: 10m
      - alert: SandpostRetriesPileUp
        expr: |
          max by (job, namespace, name, route) (
            sandpost_retries_waiting * on (job, instance) group_left (name) sandpost_host_info
          ) > 100
        for: 15m
      - alert: SandpostShedsEvents
        expr: increase(sandpost_events_total{outcome="dropped"}[5m]) > 0
      - alert: SandpostRefusedAReload
        expr: increase(sandpost_reloads_total{outcome="refused"}[15m]) > 0
      - alert: SandpostVersionsDiffer
        expr: |
          count by (job, namespace, name, plugin) (count by (job, namespace, name, plugin, hash) (
            sandpost_plugin_info * on (job, instance) group_left (name) sandpost_host_info
          )) > 1
        for: 15m
