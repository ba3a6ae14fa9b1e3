"""What every service needs: a tracer, its settings, and handlers for the lab's signals."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
TOPIC = "telemetry.clean"
ROUTE = "/readings"

# Set by SIGUSR1 and cleared by SIGUSR2, so that a service can turn faulty without a restart.
faulty = threading.Event()
_stopped = threading.Event()


def port_of(name: str) -> int:
    return int(os.environ[f"LAB_{name.upper()}_PORT"])


def start_telemetry(service: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    token = os.environ.get("LAB_TOKEN")
    exporter = OTLPSpanExporter(
        os.environ["LAB_TRACES_URL"],
        headers={"authorization": f"Bearer {token}"} if token else None,
        compression=Compression.NoCompression,
    )
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)


@contextmanager
def traced(
    name: str,
    kind: SpanKind,
    attributes: dict[str, str | int],
    parent: Context | None = None,
    links: Sequence[Link] = (),
) -> Iterator[Span]:
    """A span that records an exception without its stack, which would name local paths."""
    with trace.get_tracer("lab").start_as_current_span(
        name, parent, kind, attributes, links, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except Exception as error:
            fail(span, type(error).__qualname__, str(error))
            raise


def fail(span: Span, error_type: str, message: str | None = None) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, message)


def mqtt_client(service: str) -> Client:
    # Version 5 has user properties, which carry the trace context.
    return Client(CallbackAPIVersion.VERSION2, client_id=service, protocol=MQTTv5)


def messaging_attributes(operation: str) -> dict[str, str | int]:
    return {
        "messaging.system": "mqtt",
        "messaging.destination.name": TOPIC,
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "server.address": HOST,
        "server.port": port_of("mosquitto"),
    }


def report_ready() -> None:
    signal.signal(signal.SIGTERM, lambda *_: _stopped.set())
    signal.signal(signal.SIGUSR1, lambda *_: faulty.set())
    signal.signal(signal.SIGUSR2, lambda *_: faulty.clear())
    Path(os.environ["LAB_READY_FILE"]).touch()


def wait_until_stopped() -> None:
    """Returns on SIGTERM, so that the SDK exports its last spans at exit."""
    # Python runs handlers on this thread only, and another thread may have taken the signal.
    while not _stopped.wait(0.5):
        pass
    logging.info("Shutting down on SIGTERM")
