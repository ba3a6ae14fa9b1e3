# Lay this over production.yaml, so that each trace's spans all reach one replica:
#   otelcol-contrib --config production.yaml --config replicas.yaml
exporters:
  load_balancing:  # `loadbalancing` in older Collectors
    routing_key: traceID
    resolver:
      dns:  # one address for each ready replica, as a headless Kubernetes service gives
        hostname: ${env:OTELQUORUM_REPLICAS:-otelquorum}
        port: "4317"
    timeout: 30s
    retry_on_failure:
      enabled: true
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0  # never give up
    sending_queue:
      enabled: true
      storage: file_storage
      num_consumers: 10
      sizer: bytes
      queue_size: 2147483648
      batch:
        flush_timeout: 200ms
        sizer: bytes
        min_size: 1048576
        max_size: 33554432
    protocol:
      otlp:
        headers:
          Authorization: Bearer ${env:OTELQUORUM_INGEST_TOKEN:-}
        tls:
          insecure: true
        timeout: 30s
        # A replica's own queue would be in memory, and lost when the replica leaves. So a
        # failure goes back to the queue above, which sends the whole batch again: the healthy
        # replicas ignore the repeat, and the failed one's traces move only when DNS drops it.
        sending_queue:
          enabled: false
        retry_on_failure:
          enabled: false

service:
  pipelines:
    traces/quorum:
      exporters: [load_balancing]
