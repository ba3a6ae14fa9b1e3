from otelquorum.discovery.parents import without_covered_runs
from otelquorum.discovery.reading import read_chunk
from otelquorum.ingest.extract import extract
from otelquorum.otlp import decode_json
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher
from tests.support.captures import TELLING, WORKFLOW, body_of
from tests.support.facts import at


def uncovered(traces):
    kept = {key: without_covered_runs(trace) for key, trace in traces.items()}
    return {k: (t.parent_ids(), sorted(map(repr, t.observations))) for k, t in kept.items()}


def test_skipping_the_spans_of_covered_runs_changes_nothing_that_is_learned():
    matcher, skipped = Matcher([Policy.model_validate({"workflows": [WORKFLOW]})]), 0
    for capture in TELLING[::5]:
        chunks, some, every = [], {}, {}
        batch = decode_json.decode(body_of(capture.spans(at(0))))
        extract(batch, at(100), matcher, on_chunk=[chunks.append])
        for chunk in chunks:
            read_chunk(chunk, chunk.has_ids, some)
            read_chunk(chunk._replace(block=None), chunk.has_ids, every)
        assert uncovered(some) == uncovered(every), capture
        skipped += sum(len(every[key].observations) - len(some[key].observations) for key in every)
    assert skipped > 100
