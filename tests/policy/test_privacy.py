"""Content is read in memory only."""

import json
import time

from sqlalchemy import inspect

from otelquorum.common.times import MINUTE
from tests.support import spans
from tests.support.agents import agent, chat, loop, says, tool, workflow
from tests.support.facts import at
from tests.support.helpers import eventually, outside_engine
from tests.support.sink import Sink

SECRET = "hunter2"


def traffic():
    said = {"note": SECRET}
    runs = [
        [tool("review/tests", result={"error": SECRET}, arguments=said, call_id=SECRET, trace="a")],
        [tool("review/tests", result=f'{{"error": "{SECRET}', trace="b")],
        [tool("review/tests", result=f"{{'a': '\\{SECRET}', 'b': 1{SECRET}}}", trace="c")],
        [tool("review/Agent", arguments={"subagent_type": SECRET}, trace="d")],
        loop([("tests", f"Error: {SECRET}", said), (SECRET, said)], trace="e"),
        [chat("review/chat", 5, [says(SECRET, "user")], f"[{SECRET}]", "length", trace="f")],
    ]
    sent = [each for run in runs for each in run]
    sent += [agent(more={"output.value": SECRET}, trace=name) for name in "abcdef"]
    for each in sent:
        each.start_time_unix_nano += time.time_ns() - 5 * MINUTE - at(0)
        each.end_time_unix_nano += time.time_ns() - 5 * MINUTE - at(0)
    return sent


def test_no_result_argument_or_message_leaves_the_daemons_memory(start, database_url, tmp_path):
    checked = {
        "id": "checked",
        "match": "tests",
        "check": "int(result.error) == int(arguments.note)",
    }
    with Sink() as sink:
        settings = {
            "workflows": [workflow("tests", checked)],
            "webhook": {"url": sink.url, "secret": "whsec_" + "a" * 32},
            "log_level": "debug",
            "max_hold": "1s",
        }
        (tmp_path / "settings").write_text(json.dumps(settings))
        daemon = start(config=tmp_path / "settings", database=database_url)
        assert daemon.send_http(spans.to_protobuf(traffic())).status == 200
        eventually(lambda: len(sink.posts) == 6)

    runs = daemon.request("GET", "/api/v1/runs").json()["runs"]
    paths = ["/metrics", "/api/v1/graph", "/api/v1/policy"]
    paths += [f"/api/v1/runs/{run['run_id']}" for run in runs]
    shown = [daemon.request("GET", path).data for path in paths]
    shown += [post.body for post in sink.posts]
    with outside_engine(database_url).connect() as connection:
        for table in inspect(connection).get_table_names():
            shown.append(repr(connection.exec_driver_sql(f"SELECT * FROM {table}").all()).encode())
    assert any(b"=tests" in text for text in shown)  # the packed observations are among these
    assert [text for text in [*shown, daemon.log.encode()] if SECRET.encode() in text] == []
