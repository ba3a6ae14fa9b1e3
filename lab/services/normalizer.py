"""Checks each posted reading, converts it to Celsius, and publishes it."""

import json
import logging
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from opentelemetry import propagate
from opentelemetry.trace import SpanKind
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from lab.services import runtime
from lab.services.runtime import HOST, ROUTE, TOPIC

TIMEOUT_SECONDS = 2

broker = runtime.mqtt_client("normalizer")


class Reading(msgspec.Struct):
    """A device's reading, as it is posted."""

    device: str
    time: float
    fahrenheit: float


def publish(reading: Reading) -> None:
    celsius = round((reading.fahrenheit - 32) / 1.8, 2)
    payload = json.dumps({"device": reading.device, "time": reading.time, "celsius": celsius})
    with runtime.traced(f"send {TOPIC}", SpanKind.PRODUCER, runtime.messaging_attributes("send")):
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        properties.UserProperty = list(carrier.items())
        delivery = broker.publish(TOPIC, payload, qos=1, properties=properties)
        delivery.wait_for_publish(TIMEOUT_SECONDS)
        if not delivery.is_published():
            raise TimeoutError("the broker did not acknowledge the message")


def accept(body: bytes) -> HTTPStatus:
    try:
        publish(msgspec.json.decode(body, type=Reading))
    except msgspec.DecodeError as error:
        logging.warning("Rejected a reading: %s", error)
        return HTTPStatus.BAD_REQUEST
    except (RuntimeError, TimeoutError) as error:
        logging.error("Could not publish: %s", error)
        return HTTPStatus.SERVICE_UNAVAILABLE
    return HTTPStatus.ACCEPTED


class Handler(BaseHTTPRequestHandler):
    """Handles the gateway's POST requests."""

    def do_POST(self) -> None:
        attributes: dict[str, str | int] = {
            "http.request.method": "POST",
            "http.route": ROUTE,
            "url.path": self.path,
            "url.scheme": "http",
            "server.address": HOST,
            "server.port": runtime.port_of("normalizer"),
        }
        caller = propagate.extract({name.lower(): value for name, value in self.headers.items()})
        with runtime.traced(f"POST {ROUTE}", SpanKind.SERVER, attributes, caller) as span:
            status = accept(self.rfile.read(int(self.headers.get("content-length", 0))))
            span.set_attribute("http.response.status_code", status.value)
            if status >= 500:  # a 4xx is an error of the client's span alone
                runtime.fail(span, str(status.value))
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        logging.info(format, *args)


def main() -> None:
    runtime.start_telemetry("normalizer")
    broker.connect(HOST, runtime.port_of("mosquitto"))
    broker.loop_start()
    with ThreadingHTTPServer((HOST, runtime.port_of("normalizer")), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        runtime.report_ready()
        runtime.wait_until_stopped()
        server.shutdown()
    broker.disconnect()


if __name__ == "__main__":
    main()
