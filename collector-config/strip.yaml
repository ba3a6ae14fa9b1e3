# Lay this over production.yaml if content must not reach the daemon, or the queue on disk:
#   otelcol-contrib --config production.yaml --config strip.yaml
# The daemon then judges by names and statuses alone. docs/collector.md says what that costs.
service:
  pipelines:
    traces/quorum:
      processors: [memory_limiter, transform/strip]
