# Prometheus rules for the /metrics of `mediastorm serve`. Fit the limits to your own promises.
groups:
  - name: mediastorm
    rules:
      - alert: MediastormServiceDown
        expr: mediastorm_service_up == 0
        for: 1m
        annotations:
          summary: "{{ $labels.service }} is down. Run `mediastorm doctor`."
      - alert: MediastormIndexStale
        expr: mediastorm_collection_freshness_seconds > 60
        for: 2m
        annotations:
          summary: "Input of {{ $labels.name }} has waited {{ $value | humanizeDuration }}. Run `mediastorm status`."
      - alert: MediastormJobBehind
        expr: mediastorm_job_freshness_seconds{kind!~"index|extract"} > 60
        for: 2m
        annotations:
          summary: "The {{ $labels.kind }} job of {{ $labels.name }} is {{ $value | humanizeDuration }} behind."
      - alert: MediastormJobFailing
        expr: increase(mediastorm_job_restarts_total[10m]) > 3
        annotations:
          summary: "The {{ $labels.kind }} job of {{ $labels.name }} keeps restarting. Run `mediastorm status`."
