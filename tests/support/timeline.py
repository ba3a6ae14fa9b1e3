from otelquorum.common.times import SECOND
from otelquorum.ingest.extract import extract
from otelquorum.ingest.models import ModelJoiner
from otelquorum.otlp.decode_protobuf import decode
from otelquorum.policy.core.model import Policy
from otelquorum.policy.reading.matcher import Matcher
from otelquorum.runs.config import RunConfig
from otelquorum.runs.delivery.watermarks import progress_of
from otelquorum.runs.queries import read_run
from otelquorum.runs.service import RunService
from otelquorum.runs.sweeper import Sweeper
from otelquorum.store.batch import IngestBatch
from otelquorum.store.database import Database
from otelquorum.store.marks import LAST_DISRUPTION
from otelquorum.store.rows import CounterKey, RunFilter
from tests.support.facts import at
from tests.support.spans import to_protobuf


class Timeline:
    """A ledger with the default settings, on a real database and a clock that the test moves."""

    def __init__(self, url, **rules):
        self.rules, self._matcher, self._version = RunConfig(**rules), None, 0
        self.url, self.seconds, self._workflows = url, 0, ()
        self._open()

    def _open(self):
        self.database = Database(self.url, durable=False)
        self.runs = RunService(self.database, self.rules, lambda: at(self.seconds))
        self.sweeper = Sweeper(self.runs)
        self._models = ModelJoiner()

    def send(self, seconds, *facts, run_id="r", service="agent"):
        self.until(seconds)
        self.runs.record(IngestBatch({run_id: list(facts)}, services={run_id: service}))
        return self.row(run_id)

    def until(self, seconds):
        """Lets time pass with the daemon up: it sweeps whenever a run is due."""
        while True:
            with self.database.read() as snapshot:
                due_at = min(filter(None, snapshot.next_due()), default=None)
            if due_at is None or due_at > at(seconds):
                break
            self.seconds = max(self.seconds, (due_at - at(0) + 1000) / SECOND)
            self.sweeper.sweep()
        self.seconds = seconds
        return self.row()

    def sweep(self, seconds):
        """Lets time pass, and then runs the jobs that no stored time makes due."""
        self.until(seconds)
        while self.sweeper.sweep():
            pass

    def restart(self, seconds):
        self.database.close()
        self.seconds = seconds
        self._open()
        self.sweeper.recover_from_clock()
        self.runs.set_marks({LAST_DISRUPTION: at(seconds)})
        self.adopt(*self._workflows)

    def row(self, run_id="r"):
        with self.database.read() as snapshot:
            return snapshot.run(run_id)

    def record(self, run_id="r"):
        with self.database.read() as snapshot:
            return read_run(snapshot, run_id)

    def counters(self):
        with self.database.read() as snapshot:
            return snapshot.counter_values()

    def count(self, metric, outcome="", branch="", workflow="review"):
        return self.counters().get(CounterKey(metric, workflow, branch, outcome), 0)

    def adopt(self, *workflows):
        self._workflows = workflows
        self._version, _, in_use = self.runs.adopt(
            Policy.model_validate({"workflows": list(workflows)})
        )
        self._matcher = Matcher(in_use)

    def ingest(self, batch, seconds=None):
        """Takes an export as the daemon does, and lets the policy catch up."""
        self.until(self.seconds if seconds is None else seconds)
        extracted = extract(batch, at(self.seconds), self._matcher)
        self._models.join(extracted.model_calls, extracted.batch, at(self.seconds))
        self.runs.advance_watermarks(progress_of(extracted.ends, at(self.seconds)))
        arrivals = extracted.batch
        arrivals.policy = self._version
        self.runs.record(arrivals)
        self.until(self.seconds + 0.01)

    def export(self, *sent, seconds=None, service="agent", environment=None, version=None):
        resource = {"service.name": service, "deployment.environment.name": environment}
        resource["service.version"] = version
        self.ingest(decode(to_protobuf(sent, resource)), seconds)
        return self.endings()

    def rows(self):
        """Every run, the earliest frozen first."""
        with self.database.read() as snapshot:
            rows = snapshot.newest_runs(RunFilter(), None, 10_000)
        return sorted(rows, key=lambda row: (row.verdict.frozen_at or 0, row.run_id))

    def endings(self):
        return [(row.verdict.state, row.verdict.reason) for row in self.rows()]
