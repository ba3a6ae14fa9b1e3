"""A hand-written tool loop on OpenAI's chat completions, traced by MLflow and exported as OTLP."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

# Before the import: no usage reports, and no download of model prices.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")

import mlflow
from capture import exporter, main, options, scrub
from chat_loop import FUNCTIONS, chat
from flushing import on_flush
from google.protobuf.json_format import MessageToDict
from hand_loop import HOW
from mlflow.entities import SpanType
from mlflow.tracing.provider import provider
from openai import AsyncOpenAI
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from vendors import PROMPT, TOOLS, function, openai_chat, script, serve


class Receiver(BaseHTTPRequestHandler):
    """MLflow has a tracer provider and an exporter of its own, so its spans arrive over HTTP."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = ExportTraceServiceRequest.FromString(body)
        for resource in scrub(MessageToDict(request, use_integers_for_enums=True))["resourceSpans"]:
            for scope in resource["scopeSpans"]:
                for span in scope["spans"]:
                    one = {
                        "resourceSpans": [resource | {"scopeSpans": [scope | {"spans": [span]}]}]
                    }
                    exporter.lines.append(json.dumps(one, separators=(",", ":")) + "\n")
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


if options.send or options.instrumented:
    sys.exit("this app only saves plain captures")
receiver = HTTPServer(("127.0.0.1", 0), Receiver)
Thread(target=receiver.serve_forever, daemon=True).start()
os.environ.update(
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://127.0.0.1:{receiver.server_port}/v1/traces",
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
    OTEL_SERVICE_NAME="release-bot",
)
mlflow.openai.autolog()
on_flush(lambda: provider.get().force_flush())


async def review(run):
    tools = {name: mlflow.trace(function(run, name), span_type=SpanType.TOOL) for name in TOOLS}

    async def complete(messages):
        reply = await client.chat.completions.create(
            model="gpt-4.1-mini", tools=FUNCTIONS, messages=messages
        )
        return reply.choices[0].message.model_dump(exclude_none=True)

    @mlflow.trace(span_type=SpanType.AGENT)
    async def release_review(prompt):
        return await chat(run, prompt, complete, tools)

    async with (
        serve(openai_chat, script(run)) as url,
        AsyncOpenAI(base_url=url, api_key="unused", max_retries=0) as client,
    ):
        await release_review(PROMPT)


main("mlflow", review, ["mlflow", "openai"], HOW)
