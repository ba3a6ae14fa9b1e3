from otelquorum.ingest.matcher import Matcher
from otelquorum.ingest.scan import scan
from otelquorum.otlp.from_protobuf import decode
from otelquorum.policy.model import Policy
from otelquorum.quorum.times import SECOND
from otelquorum.runs.arrivals import Arrivals
from otelquorum.runs.ledger import Ledger
from otelquorum.runs.marks import DISTURBED
from otelquorum.runs.record import read_run
from otelquorum.runs.rules import Rules
from otelquorum.runs.watermarks import progress_of
from otelquorum.store.database import Database
from otelquorum.store.rows import CounterKey, RunFilter
from tests.support.facts import at
from tests.support.spans import to_protobuf


class Timeline:
    """A ledger with the default settings, on a real database and a clock that the test moves."""

    def __init__(self, url, **rules):
        self.rules, self._matcher, self._version = Rules(**rules), None, 0
        self.url, self.seconds, self._workflows = url, 0, ()
        self._open()

    def _open(self):
        self.database = Database(self.url, durable=False)
        self.ledger = Ledger(self.database, self.rules, lambda: at(self.seconds))

    def send(self, seconds, *facts, run_id="r", service="agent"):
        self.until(seconds)
        self.ledger.record(Arrivals({run_id: list(facts)}, services={run_id: service}))
        return self.row(run_id)

    def until(self, seconds):
        """Lets time pass with the daemon up: it sweeps whenever a run is due."""
        while True:
            with self.database.read() as snapshot:
                due_at = min(filter(None, snapshot.next_due()), default=None)
            if due_at is None or due_at > at(seconds):
                break
            self.seconds = max(self.seconds, (due_at - at(0) + 1000) / SECOND)
            self.ledger.sweep()
        self.seconds = seconds
        return self.row()

    def restart(self, seconds):
        self.database.close()
        self.seconds = seconds
        self._open()
        self.ledger.recover_from_clock()
        self.ledger.mark({DISTURBED: at(seconds)})
        self.adopt(*self._workflows)

    def row(self, run_id="r"):
        with self.database.read() as snapshot:
            return snapshot.run(run_id)

    def record(self, run_id="r"):
        with self.database.read() as snapshot:
            return read_run(snapshot, run_id)

    def counters(self):
        with self.database.read() as snapshot:
            return snapshot.counters()

    def count(self, metric, outcome="", branch="", workflow="review"):
        return self.counters().get(CounterKey(metric, workflow, branch, outcome), 0)

    def adopt(self, *workflows):
        self._workflows = workflows
        self._version, _, in_use = self.ledger.adopt(
            Policy.model_validate({"workflows": list(workflows)})
        )
        self._matcher = Matcher(in_use)

    def hear(self, batch, seconds=None):
        """Takes an export as the daemon does, and lets the policy catch up."""
        self.until(self.seconds if seconds is None else seconds)
        harvest = scan(batch, at(self.seconds), self._matcher)
        self.ledger.advance_watermarks(progress_of(harvest.ends, at(self.seconds)))
        arrivals = harvest.arrivals
        arrivals.policy = self._version
        self.ledger.record(arrivals)
        self.until(self.seconds + 0.01)

    def export(self, *sent, seconds=None, service="agent", environment=None):
        resource = {"service.name": service, "deployment.environment.name": environment}
        self.hear(decode(to_protobuf(sent, resource)), seconds)
        return self.endings()

    def rows(self):
        """Every run, the earliest frozen first."""
        with self.database.read() as snapshot:
            rows = snapshot.newest_runs(RunFilter(), None, 10_000)
        return sorted(rows, key=lambda row: (row.verdict.frozen_at or 0, row.run_id))

    def endings(self):
        return [(row.verdict.state, row.verdict.reason) for row in self.rows()]
