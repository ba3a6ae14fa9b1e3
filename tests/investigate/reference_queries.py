"""Runs an answer's query and its reference from lab/questions.yaml, and compares their results."""

import math

import urllib3
import yaml

from otelquorum.common.times import MINUTE, SECOND, format_time
from tests.investigate.recorded_lab import LAB

QUESTIONS = yaml.safe_load((LAB / "questions.yaml").read_text())
_LANGUAGES = {"logs": "logql", "metrics": "promql", "panels": "promql", "traces": "traceql"}
_EVERYTHING = 5000


def ask_reference(lab, daemon, entry):
    return lab.ask(daemon, entry["question"], start=format_time(lab.end - MINUTE))


def matches_reference(lab, entry, fact):
    if "section" in entry:
        return fact["query"] == entry["section"]
    language = _LANGUAGES.get(fact["source"])
    if language not in entry or (fact["source"] == "panels" and "service_name" in fact["query"]):
        return False
    wanted, got = (_data(lab, language, query) for query in (entry[language], fact["query"]))
    assert wanted, f"the reference of {entry['question']!r} returns nothing"
    if type(wanted) is not type(got) or len(wanted) != len(got):
        return False
    if isinstance(wanted, set):
        return wanted == got
    # A series may have more labels than the reference's, but not other ones.
    return all(
        any(labels.items() <= has.items() and math.isclose(value, its) for has, its in got)
        for labels, value in wanted
    )


def _data(lab, language, query):
    """A set of lines or traces, or a list of labelled values."""
    start, end = lab.end - MINUTE, lab.end
    if language == "traceql":
        fields = {"q": query, "start": start // SECOND, "end": end // SECOND, "limit": _EVERYTHING}
        if "count_over_time" not in query:
            found = lab.tempo.answer("/api/search", fields).get("traces", ())
            return {trace["traceID"] for trace in found}
        series = lab.tempo.answer("/api/metrics/query", fields).get("series", ())
        return [({"service": each["labels"][0]["value"]}, each["value"]) for each in series]
    if language == "promql":
        fields = {"query": query, "time": f"{end / SECOND:.3f}"}
        url = f"{lab.prometheus.url}/api/v1/query"
        reply = urllib3.request("GET", url, fields=fields, timeout=60).json()
    elif query.startswith("{"):
        fields = {"query": query, "start": str(start), "end": str(end), "limit": _EVERYTHING}
        streams = lab.loki.answer("/loki/api/v1/query_range", fields)["data"]["result"]
        return {tuple(line) for stream in streams for line in stream["values"]}
    else:
        reply = lab.loki.answer("/loki/api/v1/query", {"query": query, "time": str(end)})
    return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]
