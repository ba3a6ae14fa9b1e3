"""The real lab, for a few seconds."""

import os
import sys

import pytest

from lab import programs, recordings
from lab.errors import LabError
from tests.support.helpers import ROOT, execute

SERVER, CLIENT, PRODUCER, CONSUMER = 2, 3, 4, 5


@pytest.fixture
def _servers_installed():
    try:
        programs.mosquitto()
        programs.mongod()
    except LabError as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


def texts(holder):
    return {each["key"]: each["value"].get("stringValue") for each in holder["attributes"]}


@pytest.mark.timeout(30)
@pytest.mark.usefixtures("_servers_installed")
def test_a_reading_goes_from_a_device_to_the_database(tmp_path):
    path = tmp_path / "live.jsonl.gz"
    result = execute(sys.executable, "-m", "lab", "run", "--for", "4s", "--record", path, cwd=ROOT)
    assert result.returncode == 0, result.stderr

    exports, label = recordings.read(path)
    assert (label.fault, label.cause) == (None, None)
    spans = {}
    for export in exports:
        service = texts(export["resourceSpans"][0]["resource"])["service.name"]
        for span in recordings.spans_of(export):
            spans[span["spanId"]] = span | {"role": (service, span["kind"])}

    insert = next(span for span in spans.values() if span["role"] == ("store", CLIENT))
    assert texts(insert)["db.system.name"] == "mongodb"
    assert texts(insert)["db.namespace"] == "telemetry"
    process = spans[insert["parentSpanId"]]
    send = spans[process["links"][0]["spanId"]]
    handle = spans[send["parentSpanId"]]
    post = spans[handle["parentSpanId"]]
    assert [span["role"] for span in (post, handle, send, process)] == [
        ("device-gateway", CLIENT),
        ("normalizer", SERVER),
        ("normalizer", PRODUCER),
        ("store", CONSUMER),
    ]
    assert process["traceId"] != send["traceId"]
    assert any(
        span["role"] == ("store", CLIENT) and not span.get("status") for span in spans.values()
    ), "no insert succeeded"
