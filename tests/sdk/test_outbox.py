from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otelquorum.sdk.exporter import SpanRefused
from otelquorum.sdk.fact_spans import PendingFact
from otelquorum.sdk.outbox import Outbox
from tests.support.facts import claim, receipt


class Gate(SpanExporter):
    def __init__(self, admits):
        self.admits, self.passed = admits, []

    def export(self, spans):
        names = [span.attributes.get("otelquorum.branch.id", "claim") for span in spans]
        if not self.admits(names):
            return SpanExportResult.FAILURE
        self.passed += names
        return SpanExportResult.SUCCESS


def put(outbox, *facts, run_id="r", capacity=100):
    for fact in facts:
        outbox.put(PendingFact(run_id, fact, 1, None), capacity)


def test_a_failed_flush_says_so_and_the_facts_follow_in_order():
    gate = Gate(lambda names: False)
    outbox = Outbox(lambda: gate)
    put(outbox, *map(receipt, "abcde"))
    assert not outbox.flush(0.2)
    gate.admits = lambda names: len(names) <= 2
    assert outbox.flush(30)
    assert gate.passed == list("abcde")


def test_a_run_that_lost_a_fact_never_claims_success():
    gate = Gate(lambda names: False)
    outbox = Outbox(lambda: gate)
    put(outbox, receipt("a"), receipt("b"), receipt("b", 20, status="failed"), capacity=2)
    gate.admits = bool
    assert outbox.flush(30)
    put(outbox, claim())
    put(outbox, claim(), run_id="another")
    assert outbox.flush(30)
    assert (gate.passed, outbox.take_dropped()) == (["a", "b", "claim"], 1)


def test_a_fact_that_can_never_be_accepted_does_not_block_the_rest():
    def admits(names):
        if names == ["huge"]:
            raise SpanRefused("too large")
        return "huge" not in names

    gate = Gate(admits)
    outbox = Outbox(lambda: gate)
    put(outbox, receipt("a"), receipt("huge"), receipt("b"))
    assert outbox.flush(30)
    assert (gate.passed, outbox.take_dropped()) == (["a", "b"], 1)
