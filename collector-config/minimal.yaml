# The least that feeds otelquorum. Its queue is in memory, and it has no trace backend.
# On one machine the Collector takes the ports 4317 and 4318, so move the daemon:
#   otelquorum serve --grpc 127.0.0.1:5317 --http 127.0.0.1:5318
#   otelcol --config collector-config/minimal.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_LISTEN_HOST:-127.0.0.1}:${env:COLLECTOR_GRPC_PORT:-4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_LISTEN_HOST:-127.0.0.1}:${env:COLLECTOR_HTTP_PORT:-4318}
        max_request_body_size: 67108864

exporters:
  otlp_http/quorum:
    endpoint: ${env:OTELQUORUM_ENDPOINT:-http://127.0.0.1:5318}
    headers:
      Authorization: Bearer ${env:OTELQUORUM_INGEST_TOKEN:-}
    retry_on_failure:
      max_elapsed_time: 0  # never give up

service:
  pipelines:
    traces/quorum:  # no sampler: a span that is dropped looks like work that never ran
      receivers: [otlp]
      exporters: [otlp_http/quorum]
