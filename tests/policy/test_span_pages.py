"""Traces that match no rule share pages, and lose nothing if they match later."""

import pytest

from otelquorum.policy.state import span_pages
from tests.support.agents import agent, tool
from tests.support.facts import at
from tests.support.helpers import outside_engine
from tests.support.spans import span
from tests.support.timeline import Timeline

REVIEW = {"name": "review", "timeout": "4h", "branches": ["tests"]}
COMPLETE = [("complete", "quorum_met")]


def rows(timeline):
    with outside_engine(timeline.url).connect() as connection:
        count = "SELECT count(*) FROM {}".format
        return [connection.exec_driver_sql(count(t)).scalar() for t in ("traces", "span_pages")]


def web(first, count, seconds=0):
    """Returns the children and the roots of some plain traces."""
    ids = [{"trace_id": n.to_bytes(16), "end": at(seconds)} for n in range(first, first + count)]
    roots = [span(**each, span_id=b"the root") for each in ids]
    return [span(**each, parent_span_id=b"the root") for each in ids], roots


def run_with_a_wrapper(ends_at=3):
    """Returns a plain span that joins a branch to its parent, the branch, and the parent."""
    parent, branch = agent("review", 0, ends_at + 1), tool("review/tests", 1, ends_at)
    wrapper = span(trace_id=parent.trace_id, parent_span_id=parent.span_id, end=at(1))
    branch.parent_span_id = wrapper.span_id
    return wrapper, branch, parent


def test_plain_traces_get_no_rows_even_when_they_span_pages_and_expire(timeline):
    timeline.adopt(REVIEW)
    children, roots = web(1, 1500)
    timeline.export(*children, *web(2000, 5)[1])
    timeline.export(*roots, *web(2000, 5)[0], seconds=100)
    assert rows(timeline) == [0, 4]
    timeline.sweep(31 * 60 + 10)
    assert rows(timeline) == [0, 2]
    timeline.sweep(34 * 60)
    assert rows(timeline) == [0, 0]


@pytest.mark.parametrize("reader", ["the same", "restarted", "another replica"])
def test_spans_that_came_before_the_first_match_are_found(timeline, reader):
    timeline.adopt(REVIEW)
    other = Timeline(timeline.url) if reader == "another replica" else timeline
    other.adopt(REVIEW)
    other.export(tool("review/tests", 1, 2, trace="earlier"))  # so that it has an index
    wrapper, *rest = run_with_a_wrapper()
    timeline.export(*web(1, 2500)[0], wrapper)
    if reader == "restarted":
        timeline.restart(0)
    assert other.export(*rest, seconds=5) == COMPLETE


@pytest.mark.parametrize("most", [span_pages.MAX_INDEXED_TRACES, 10])
def test_a_span_that_lacks_its_parent_outlives_its_page(timeline, monkeypatch, most):
    monkeypatch.setattr(span_pages, "MAX_INDEXED_TRACES", most)
    timeline.adopt(REVIEW)
    wrapper, *rest = run_with_a_wrapper(ends_at=7200)
    timeline.export(*web(1, 50)[1], wrapper)
    timeline.sweep(60 if most == 10 else 32 * 60)
    assert rows(timeline) == [1, 0]
    assert timeline.export(*rest, seconds=7202) == COMPLETE


def test_a_trace_that_goes_on_keeps_its_first_spans(timeline):
    timeline.adopt(REVIEW)
    children, roots = web(1, 1)
    timeline.export(*roots)
    timeline.export(*children, seconds=20 * 60)
    timeline.sweep(32 * 60)
    with timeline.database.read() as stored:
        assert stored.traces.find((1).to_bytes(16).hex()).spans == 2
