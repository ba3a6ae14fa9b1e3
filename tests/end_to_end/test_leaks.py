"""A marker in each place where real spans carry secrets or personal data. None may come out."""

import json
import re
import sys
import time

from otelquorum.common.times import SECOND
from tests.support import spans
from tests.support.helpers import eventually, execute
from tests.support.sink import Sink
from tests.support.world import CLIENT, PRODUCER, SERVER

AGENT = {"openinference.span.kind": "AGENT"}
CARRIERS = [
    ("GET /users/zzspannamezz", SERVER, {"url.path": "zzpathzz"}),
    ("GET", CLIENT, {"url.full": "https://u:zzpasszz@api.example/zzurlpathzz?key=zzqueryzz"}),
    ("GET", CLIENT, {"url.full": "https://zzsubdomainzz.m.pipedream.example/"}),
    ("GET", CLIENT, {"server.address": "https://u:zzhostpasszz@api.example/?zzhostqueryzz"}),
    ("GET", CLIENT, {"peer.service": "zzpeerzz@example.com"}),
    ("SELECT", CLIENT, {"db.system": "postgresql", "db.name": "app", "db.statement": "zzsqlzz"}),
    ("SELECT", CLIENT, {"db.system": "sqlite", "db.name": "/home/zzdbpathzz/x.db"}),
    ("publish", PRODUCER, {"messaging.destination.name": "users/zztopiczz@example.com/inbox"}),
    ("Summarise the file of zzagentspanzz", 1, AGENT),
    ("crew task", 1, AGENT | {"task_name": "Refund order of zztaskzz"}),
    ("agent", 1, AGENT | {"agent.name": "helper-zzagentzz@example.com"}),
    ("fetch", 1, {"url.full": "https://b.example/o?X-Amz-Signature=zzitemzz", "error.type": "E"}),
]
PROGRAM = """
import otelquorum
with otelquorum.run("sdk", [{"id": "mail", "each": True}], timeout="1m", run_id="sdk") as run:
    run.expand("mail", ["zzsdkitemzz@example.com", "zzsdkdonezz@example.com"])
    with run.branch("mail", item="zzsdkdonezz@example.com") as branch:
        branch.result({"password": "zzsdkresultzz"}, check=True)
"""


def traffic():
    times = {"start": time.time_ns() - 2 * SECOND, "end": time.time_ns() - SECOND}
    ids = {"trace_id": b"t" * 16, **times}
    children = [
        spans.span(said, name=name, kind=kind, parent_span_id=b"a parent", **ids)
        for name, kind, said in CARRIERS
    ]
    answer = spans.span(kind=SERVER, parent_span_id=children[2].span_id, **ids)
    parent = spans.span({"user.id": "zzuserzz"}, name="research", span_id=b"a parent", **ids)
    bad = json.dumps({"workflow": "w", "timeout": "zzmanifestzz", "branches": []})
    freeze = spans.span({"otelquorum.run.id": "bad", "otelquorum.manifest": bad}, **times)
    return spans.to_protobuf(
        [*children, parent, freeze], {"process.command_line": "zzcommandzz"}
    ) + spans.to_protobuf([answer], {"service.name": "zzservicezz@example.com"})


def test_no_marker_is_stored_shown_sent_or_logged(start, tmp_path):
    fetch = {"id": "fetch", "each": "url.full"}
    with Sink() as sink:
        settings = {
            "workflows": [{"name": "research", "timeout": "15m", "branches": [fetch]}],
            "webhook": {"url": sink.url, "secret": "whsec_" + "a" * 32},
            "log_level": "debug",
            "max_hold": "1s",
        }
        (tmp_path / "settings").write_text(json.dumps(settings))
        daemon = start(config=tmp_path / "settings")
        assert daemon.send_grpc(traffic()).rejected_spans == 1
        assert execute(sys.executable, "-c", PROGRAM, OTELQUORUM_URL=daemon.url).returncode == 0
        for item in (b"https://b.example/o#", b"{email}#"):
            eventually(lambda item=item: any(item in post.body for post in sink.posts), 60)

    eventually(lambda: b"queue:users/{email}/inbox" in daemon.request("GET", "/metrics").data)
    assert "covered 1 item" in daemon.run("sdk")["explanation"]
    runs = daemon.request("GET", "/api/v1/runs").json()["runs"]
    paths = ["/metrics", "/api/v1/graph", *(f"/api/v1/runs/{run['run_id']}" for run in runs)]
    places = {path: daemon.request("GET", path).data for path in paths}
    daemon.stop()
    places |= {"webhook": b"".join(post.body for post in sink.posts), "log": daemon.log.encode()}
    places |= {file.name: file.read_bytes() for file in tmp_path.glob("*.db*")}
    assert b"sqlite/~/x.db" in places["otelquorum.db"]
    found = {place: re.findall(rb"zz([a-z]+?)zz", text) for place, text in places.items()}
    assert {place: markers for place, markers in found.items() if markers} == {}
