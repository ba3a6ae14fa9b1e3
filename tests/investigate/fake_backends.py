"""Fake Loki, Tempo and Grafana servers, built from their API documentation, that serve the lab's
data."""

import json
import re
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from otelquorum.common.times import DAY, SECOND, parse_duration

STRING = r'"(?:[^"\\]|\\.)*"'


class Request(NamedTuple):
    path: str
    fields: dict
    headers: dict


class Refused(Exception):
    pass


class FakeServer:
    """`needs` has the headers without which it answers 401. `trouble` is a status to answer with,
    bytes to send in place of JSON, or "hang"; it begins after `healthy_for` requests."""

    def __init__(self, **needs):
        self.needs, self.asked, self.trouble, self.healthy_for = needs, [], None, 0
        self._closed, this = threading.Event(), self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
                fields = json.loads(self.rfile.read(size)) if size else dict(parse_qsl(url.query))
                headers = {k.lower().replace("-", "_"): v for k, v in self.headers.items()}
                if reply := this._reply(Request(url.path, fields, headers)):
                    self.send_response(reply[0])
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(reply[1])))
                    self.end_headers()
                    self.wfile.write(reply[1])

            do_POST = do_GET

            def log_message(self, *_):
                pass

        ThreadingHTTPServer.request_queue_size = 128
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that gave up
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _reply(self, asked):
        self.asked.append(asked)
        trouble = self.trouble if len(self.asked) > self.healthy_for else None
        if trouble == "hang":
            self._closed.wait()
            return None
        if trouble:
            return (200, trouble) if isinstance(trouble, bytes) else (trouble, b"trouble")
        if not self.needs.items() <= asked.headers.items():
            return 401, f"refused: {asked.headers.get('authorization')}".encode()
        try:
            return 200, json.dumps(self.answer(asked.path, asked.fields)).encode()
        except Refused as why:
            return 400, str(why).encode()


def _loki_time(text):
    return int(float(text) * SECOND) if "." in text or len(text) <= 10 else int(text)


class Loki(FakeServer):
    """A line's `detected_level` is its first word, if that is a level."""

    def __init__(self, lines, **needs):
        super().__init__(**needs)
        self.lines = lines

    @property
    def queries(self):
        return [asked.fields["query"] for asked in self.asked if "query" in asked.fields]

    def answer(self, path, fields):
        if path == "/loki/api/v1/query":
            return self._result("vector", self._count(fields["query"], _loki_time(fields["time"])))
        start, end = _loki_time(fields["start"]), _loki_time(fields["end"])
        if path == "/loki/api/v1/query_range":
            found = sorted(self._select(fields["query"], start, end), reverse=True)
            streams = defaultdict(list)
            for at, service, text in found[: int(fields.get("limit", 100))]:
                streams[service].append([str(at), text])
            result = [{"stream": {"service_name": s}, "values": v} for s, v in streams.items()]
            return self._result("streams", result)
        names = sorted({service for at, service, _ in self.lines if start <= at < end})
        is_known = names and path == "/loki/api/v1/label/service_name/values"
        return {"status": "success"} | ({"data": names} if is_known else {})

    def _result(self, kind, result):
        return {"status": "success", "data": {"resultType": kind, "result": result}}

    def _count(self, query, at):
        shape = r"sum( by \(service_name\) )?\(count_over_time\((.*) \[(\w+)\]\)\)"
        found = re.fullmatch(shape, query.replace("}[", "} ["), re.DOTALL)
        if not found:
            raise Refused("log queries are not supported as an instant query type")
        lines = self._select(found[2], at - parse_duration(found[3]) + 1, at + 1)
        counts = Counter(service if found[1] else None for _, service, _ in lines)
        return [
            {"metric": {"service_name": name} if name else {}, "value": [at / SECOND, str(count)]}
            for name, count in counts.items()
        ]

    def _select(self, query, start, end):
        lab = rf" (\|=|\|~|\| detected_level[=!]~) ?({STRING})"
        found = re.fullmatch(rf"\{{service_name(=~?)({STRING})\}}((?:{lab})*)", query)
        if not found:
            raise Refused("parse error")
        name = json.loads(found[2])
        pattern = name if found[1] == "=~" else re.escape(name)
        lines = [ln for ln in self.lines if start <= ln[0] < end and re.fullmatch(pattern, ln[1])]
        for operator, text in re.findall(lab, found[3]):
            lines = [line for line in lines if _passes(operator, json.loads(text), line[2])]
        return lines


def _passes(operator, value, line):
    if operator == "|=":
        return value in line
    if operator == "|~":
        return re.search(value, line)
    levels = {"INFO": "info", "WARNING": "warn", "ERROR": "error"}
    matches = re.fullmatch(value, levels.get(line.partition(" ")[0], "unknown"))
    return not matches if operator.endswith("!~") else matches


class Tempo(FakeServer):
    def __init__(self, exports, **needs):
        super().__init__(**needs)
        self.spans = [
            _attributes("resource", resource["resource"])
            | _attributes("span", span)
            | {
                "trace": span["traceId"],
                "name": span["name"],
                "at": int(span["startTimeUnixNano"]),
                "duration": int(span["endTimeUnixNano"]) - int(span["startTimeUnixNano"]),
                "status": "error" if span.get("status", {}).get("code") == 2 else "unset",
            }
            for export in exports
            for resource in export["resourceSpans"]
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        ]

    @property
    def queries(self):
        return [asked.fields["q"] for asked in self.asked if "q" in asked.fields]

    def answer(self, path, fields):
        """As in protobuf's JSON, what is empty or zero is left out."""
        start, end = int(fields["start"]) * SECOND, int(fields["end"]) * SECOND
        if end - start > (DAY if path == "/api/metrics/query" else 7 * DAY):
            raise Refused("range specified by start and end exceeds the limit")
        end = min(end, time.time_ns() - 30 * SECOND)  # query_end_cutoff
        if start >= end:
            raise Refused("http parameter start must be before end")
        spans = [span for span in self.spans if start <= span["at"] < end]
        if path == "/api/v2/search/tag/resource.service.name/values":
            names = sorted({span["resource.service.name"] for span in spans})
            return _sparse(tagValues=[{"type": "string", "value": name} for name in names])
        count = r" \| count_over_time\(\) by \(resource.service.name\)"
        found = re.fullmatch(rf"\{{(.*)\}}{count * (path == '/api/metrics/query')}", fields["q"])
        if not found:
            raise Refused("invalid TraceQL query")
        spans = [span for span in spans if _matches(found[1].strip(), span)]
        if path == "/api/metrics/query":
            counts = Counter(span["resource.service.name"] for span in spans)
            series = [
                {"labels": [{"key": "resource.service.name", "value": {"stringValue": name}}]}
                | {"value": count}
                for name, count in counts.items()
            ]
            return _sparse(series=series)
        first = list({span["trace"]: span for span in reversed(spans)}.values())
        traces = [
            _sparse(
                traceID=span["trace"].lstrip("0"),
                rootServiceName=span["resource.service.name"],
                rootTraceName=span["name"],
                durationMs=span["duration"] // 10**6,
            )
            for span in first[: int(fields.get("limit", 20))]
        ]
        return _sparse(traces=traces) | {"metrics": {}}


def _sparse(**fields):
    return {key: value for key, value in fields.items() if value}


def _attributes(scope, holder):
    values = {each["key"]: each["value"] for each in holder.get("attributes", ())}
    return {
        f"{scope}.{key}": int(value["intValue"])
        if "intValue" in value
        else value.get("stringValue")
        for key, value in values.items()
    }


def _matches(tests, span):
    """Tests joined by &&, each of which may be several joined by ||."""
    test = rf"([\w.]+) (=|>=|>|<) ({STRING}|\w+)"
    groups = [each[0] for each in re.finditer(rf"\({test}(?: \|\| {test})*\)|{test}", tests)]
    if " && ".join(groups) != tests:
        raise Refused("invalid TraceQL query")
    return all(any(_holds(span, *each) for each in re.findall(test, group)) for group in groups)


def _holds(span, key, operator, text):
    if (value := span.get(key)) is None:
        return False
    if operator == "=":
        return value == (json.loads(text) if text[0] == '"' else text)
    limit = parse_duration(text) if key == "duration" else int(text)
    return {">": value > limit, ">=": value >= limit, "<": value < limit}[operator]


class Grafana(FakeServer):
    def __init__(self, dashboards, **needs):
        super().__init__(**needs)
        self.dashboards = dashboards

    def answer(self, path, fields):
        if path == "/api/search":
            limit, page = int(fields.get("limit", 1000)), int(fields.get("page", 1))
            shown = self.dashboards[(page - 1) * limit : page * limit]
            return [{"uid": d["uid"], "title": d["title"], "type": "dash-db"} for d in shown]
        uid = path.removeprefix("/api/dashboards/uid/")
        return {"dashboard": next(d for d in self.dashboards if d["uid"] == uid), "meta": {}}


class ScriptedModel(FakeServer):
    """An OpenAI-compatible server. `script` gets the reply's schema and the prompt."""

    def __init__(self, script=None, **needs):
        super().__init__(**needs)
        self.script = script

    def answer(self, path, fields):
        schema = fields["response_format"]["json_schema"]["schema"]
        reply = self.script(schema["properties"], fields["messages"][-1]["content"])
        content = reply if isinstance(reply, str) else json.dumps(reply)
        choice = {"index": 0, "finish_reason": "stop"}
        choice["message"] = {"role": "assistant", "content": content}
        completion = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted"}
        return completion | {"choices": [choice]}
