# Every span goes to otelquorum through a queue on disk, and a sample to your trace backend.
# The daemon gets the content that it reads; the trace backend gets none.
# It needs the contrib distribution. See docs/collector.md.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_LISTEN_HOST:-127.0.0.1}:${env:COLLECTOR_GRPC_PORT:-4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:COLLECTOR_LISTEN_HOST:-127.0.0.1}:${env:COLLECTOR_HTTP_PORT:-4318}
        max_request_body_size: 67108864

extensions:
  file_storage:
    directory: ${env:COLLECTOR_QUEUE_DIR:-otelcol-queue}
    create_directory: true
    fsync: true
    compaction:
      directory: ${env:COLLECTOR_QUEUE_DIR:-otelcol-queue}
      on_rebound: true
      cleanup_on_start: true

exporters:
  # HTTP, because a gRPC client waits up to two minutes to reconnect, and a restarted daemon
  # holds its verdicts for one.
  otlp_http/quorum:
    endpoint: ${env:OTELQUORUM_ENDPOINT:-http://127.0.0.1:5318}
    headers:
      Authorization: Bearer ${env:OTELQUORUM_INGEST_TOKEN:-}
    retry_on_failure:
      initial_interval: 1s
      max_interval: 10s
      max_elapsed_time: 0  # never give up
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: 2147483648  # 2 GiB; when it is full, senders are told to try again
      # Not the batch processor, which would acknowledge spans that are only in memory.
      batch:
        sizer: bytes
        min_size: 1048576
        max_size: 33554432  # half of the daemon's limit
  otlp_grpc/traces:
    endpoint: ${env:TRACES_ENDPOINT:-127.0.0.1:6317}
    tls:
      insecure: true  # unless the endpoint starts with https://

service:
  extensions: [file_storage]
  pipelines:
    traces/quorum:  # no sampler: a span that is dropped looks like work that never ran
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [otlp_http/quorum]
    traces/sampled:  # to keep prompts in your trace backend, take transform/strip out of this one
      receivers: [otlp]
      processors: [memory_limiter, transform/strip, tail_sampling, batch]
      exporters: [otlp_grpc/traces]
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:COLLECTOR_LISTEN_HOST:-127.0.0.1}
                port: ${env:COLLECTOR_METRICS_PORT:-8888}

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20

  tail_sampling:
    policies:
      - {name: errors, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: a tenth, type: probabilistic, probabilistic: {sampling_percentage: 10}}

  batch:
    send_batch_size: 2048
    send_batch_max_size: 2048

  # Everything goes but what is listed, so a new framework's prompts go too.
  transform/strip:
    error_mode: silent  # a pattern that finds nothing is an error, and its statement is skipped
    trace_statements:
      - context: resource
        statements:
          - delete_matching_keys(resource.attributes, "^process[.]command_")
      - context: scope
        statements:
          - keep_keys(scope.attributes, [])
      - context: spanevent
        statements:
          - >-
            keep_keys(spanevent.attributes,
            ["exception.type", "finish_reason", "gen_ai.tool.name", "pydantic_ai.approval.approved"])
          - >-
            set(spanevent.name, "stripped") where not IsMatch(spanevent.name,
            "^(exception|gen_ai[.]choice|pydantic_ai[.]approval[.]decision)\\z")
      - context: span
        statements:
          - merge_maps(span.cache, span.attributes, "upsert")
          - >-
            keep_keys(span.attributes, [
            "otelquorum.run.id", "otelquorum.manifest", "otelquorum.parent", "otelquorum.open",
            "otelquorum.conversation.id",
            "otelquorum.resume", "otelquorum.branch.id", "otelquorum.branch.items",
            "otelquorum.branch.declined_by", "otelquorum.receipt.attempt",
            "otelquorum.doubt.branch", "otelquorum.doubt.withdrawn",
            "otelquorum.receipt.digest", "otelquorum.receipt.verified",
            "otelquorum.receipt.verifier", "otelquorum.receipt.item", "error.type",

            "gen_ai.operation.name", "gen_ai.agent.name", "gen_ai.workflow.name",
            "gen_ai.task.name", "gen_ai.tool.name", "gen_ai.tool.status", "gen_ai.request.model",
            "gen_ai.response.model", "gen_ai.response.finish_reasons", "gen_ai.conversation.id",
            "gen_ai.provider.name", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens",
            "openinference.span.kind", "agent.name", "tool.name", "graph.node.name", "task_name",
            "llm.model_name", "embedding.model_name", "session.id",
            "traceloop.span.kind", "traceloop.entity.name",
            "traceloop.association.properties.thread_id",
            "traceloop.association.properties.langgraph_node",
            "traceloop.association.properties.langgraph_checkpoint_ns",
            "ai.operationId", "ai.telemetry.functionId", "ai.toolCall.name", "ai.model.id",
            "ai.response.finishReason", "agent_name", "pydantic_ai.new_message_index",
            "pydantic_ai.tool.deferral.name", "gcp.vertex.agent.invocation_id",
            "strands.cancellation.type", "message.type",
            "gen_ai.tool.call.id", "gen_ai.response.id", "gen_ai.response.finish_reason",
            "gen_ai.request.max_tokens", "llm.finish_reason", "llm.request.type", "ai.toolCall.id",
            "traceloop.workflow.name", "mcp.method.name", "rpc.jsonrpc.error_code",
            "langfuse.observation.type", "langfuse.observation.level", "smolagents.max_steps",
            "haystack.component.name", "haystack.component.type", "haystack.tool.name",
            "haystack.tool.error", "haystack.agent.max_steps", "haystack.agent.steps_taken",
            "mastra.span.type", "genkit:type", "genkit:metadata:subtype", "tool_name", "span.type",

            "db.system.name", "db.system", "db.namespace", "db.name",
            "messaging.system", "messaging.operation.type", "messaging.operation",
            "messaging.destination.template", "messaging.destination.name", "messaging.destination",
            "messaging.destination.temporary", "messaging.destination.anonymous",
            "messaging.temp_destination", "messaging.message.id", "messaging.message_id",
            "messaging.batch.message_count", "service.peer.name", "peer.service",
            "server.address", "server.port", "net.peer.name", "net.peer.port",
            "http.request.method", "http.route", "http.response.status_code", "http.status_code",
            "rpc.method", "rpc.status_code", "rpc.response.status_code", "rpc.grpc.status_code"])

          - set(span.status.message, "")

          # Of a URL, the graph needs only the host and port.
          - >-
            set(span.attributes["url.full"], Concat(["//",
            ExtractPatterns(span.cache["url.full"], "^[^/?#]*//([^/?#]*@)?(?P<s>[^/?#]*)")["s"]], ""))
            where span.cache["url.full"] != nil
          - >-
            set(span.attributes["http.url"], Concat(["//",
            ExtractPatterns(span.cache["http.url"], "^[^/?#]*//([^/?#]*@)?(?P<s>[^/?#]*)")["s"]], ""))
            where span.cache["http.url"] != nil

          # Your own attributes, whole: name each one that your policy reads.
          - keep_matching_keys(span.cache, "^(${env:COLLECTOR_KEEP_ATTRIBUTES:-})\\z")
          - merge_maps(span.attributes, span.cache, "upsert")
