"""The changes of one transaction: facts, verdicts, history and counters, written together."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from otelquorum.quorum.facts import MAX_FACTS, BadFact, Fact, Freeze
from otelquorum.quorum.manifest import Branch, Manifest, parse_manifest
from otelquorum.quorum.settling import Patience
from otelquorum.quorum.states import BranchVerdict, Tolerances
from otelquorum.quorum.verdict import Verdict, judge
from otelquorum.runs.counting import RUNS, UNACKNOWLEDGED_RUNS, newly_counted, workflow_label
from otelquorum.runs.labels import BranchLabels
from otelquorum.runs.marks import DISTURBED
from otelquorum.runs.standing import stand
from otelquorum.store.rows import Change, Counted, RunRow, Series
from otelquorum.store.writes import Transaction


class Rules(NamedTuple):
    tolerances: Tolerances = Tolerances()
    patience: Patience = Patience()


class Posting:
    """Make it after the runs are locked, so that `now` is later than their last change."""

    def __init__(
        self, transaction: Transaction, rules: Rules, labels: BranchLabels, now: int
    ) -> None:
        self._transaction, self._rules, self._labels, self._now = transaction, rules, labels, now
        self._disturbed_at = transaction.mark(DISTURBED)
        self._opened: list[RunRow] = []
        self._updated: list[tuple[RunRow, RunRow]] = []
        self._relabelled: dict[str, dict[str, str]] = {}
        self._rewritten: list[int] = []
        self._withdrawn: list[int] = []
        self._facts: list[tuple[int, int, Fact]] = []
        self._history: list[tuple[int, int, Change]] = []
        self._amounts: Counter[Series] = Counter()

    def open(self, key: int, run_id: str, arrived: Iterable[Fact]) -> None:
        facts = self._add_facts(key, [], arrived)
        self._opened.append(self._judge(key, run_id, None, facts))

    def extend(self, run: RunRow, stored: list[Fact], arrived: Iterable[Fact]) -> None:
        facts = self._add_facts(run.id, stored, arrived)
        if len(facts) > len(stored):
            self.review(run, facts)

    def replace_derived(self, run: RunRow, stored: list[Fact], derived: list[Fact]) -> None:
        """What the policy derived before and no longer does is taken back, until the run is firm.
        After that, only a doubt is."""
        wanted = {fact.identity() for fact in derived}
        # An inner workflow may have held an id that it only inherited from this one.
        is_firm = run.is_firm and not _is_of_other_work(run, derived)
        kept = [
            fact
            for fact in stored
            if not fact.derived
            or fact.identity() in wanted
            or (is_firm and not (derived and _is_doubt(fact)))
        ]
        if len(kept) == len(stored):
            self.extend(run, stored, derived)
        elif kept or derived:
            self._rewritten.append(run.id)
            self.review(run, self._add_facts(run.id, [], kept + derived))
        else:  # it was a part of another run
            self.withdraw(run)

    def withdraw(self, run: RunRow) -> None:
        self._withdrawn.append(run.id)
        self._move_gauges(run, -1)

    def introduce(self, manifest: Manifest) -> None:
        """Starts a workflow's series at 0 before its first run."""
        self._amounts[Series(RUNS, manifest.workflow, "", "waiting")] += 0
        self._introduce(manifest.workflow, manifest.branches)
        self._relabel(manifest.workflow, manifest.labels)

    def review(self, run: RunRow, facts: list[Fact]) -> None:
        self._updated.append((run, self._judge(run.id, run.run_id, run, facts)))

    def write(self) -> None:
        self._transaction.delete_runs(self._withdrawn)
        self._transaction.delete_facts(self._rewritten)
        self._transaction.insert_runs(self._opened)
        self._transaction.update_runs(self._updated)
        self._transaction.insert_facts(self._facts)
        self._transaction.insert_history(self._history)
        self._transaction.set_labels(self._relabelled)
        self._transaction.add_to_counters(self._amounts)

    def _add_facts(self, key: int, stored: list[Fact], arrived: Iterable[Fact]) -> list[Fact]:
        facts = list(stored)
        seen = {fact.identity() for fact in stored}
        for fact in arrived:
            identity = fact.identity()
            if identity not in seen and len(facts) < MAX_FACTS:
                seen.add(identity)
                self._facts.append((key, len(facts), fact))
                facts.append(fact)
        return facts

    def _judge(self, key: int, run_id: str, before: RunRow | None, facts: list[Fact]) -> RunRow:
        now, old = self._now, before.verdict if before else None
        verdict = judge(facts, now, self._rules.tolerances)
        standing = stand(verdict, before, now, self._disturbed_at, self._rules.patience)

        changes = before.changes if before else 0
        if old is None or (old.state, old.reason) != (verdict.state, verdict.reason):
            change = Change(now, verdict.state, verdict.reason, verdict.explanation)
            self._history.append((key, changes, change))
            changes += 1

        if verdict.workflow is not None:
            self._introduce(verdict.workflow, verdict.branches)
            # A policy's runs have their policy's labels, and an older policy's must not return.
            is_new = old is None or old.labels != verdict.labels
            is_own = verdict.labels and is_new and verdict.workflow not in self._labels.in_policy
            if is_own and not any(fact.derived for fact in facts):
                self._relabel(verdict.workflow, verdict.labels)
        counted = before.counted if before else frozenset[Counted]()
        row = RunRow(
            id=key,
            run_id=run_id,
            created_at=before.created_at if before else now,
            verdict=verdict,
            settled=standing.settled,
            standing_since=standing.since,
            due_at=standing.due_at,
            changes=changes,
            counted=self._count(verdict, counted) if standing.settled else counted,
        )
        if before is None or _gauged(before) != _gauged(row):
            self._move_gauges(row, 1)
            if before:
                self._move_gauges(before, -1)
        return row

    def _introduce(self, workflow: str, branches: Iterable[Branch | BranchVerdict]) -> None:
        for series in self._labels.introduce(workflow, branches, self._transaction):
            self._amounts[series] += 0

    def _relabel(self, workflow: str, labels: dict[str, str]) -> None:
        if self._labels.of_workflows.get(workflow) != labels:
            self._labels.of_workflows[workflow] = self._relabelled[workflow] = labels

    def _move_gauges(self, run: RunRow, by: int) -> None:
        workflow, state = workflow_label(run.verdict), run.verdict.state
        self._amounts[Series(RUNS, workflow, "", state)] += by
        if run.needs_person:
            self._amounts[Series(UNACKNOWLEDGED_RUNS, workflow, "", state)] += by

    def _count(self, verdict: Verdict, counted: frozenset[Counted]) -> frozenset[Counted]:
        workflow = workflow_label(verdict)
        new = newly_counted(verdict, counted)
        # A set, because the branches that share a label still count their run once.
        for series in {
            Series(metric, workflow, branch and self._labels.label(workflow, branch), outcome)
            for metric, branch, outcome in new
        }:
            self._amounts[series] += 1
        return counted | new


def _gauged(run: RunRow) -> tuple[object, ...]:
    return run.verdict.workflow, run.verdict.state, run.needs_person


def _is_of_other_work(run: RunRow, derived: list[Fact]) -> bool:
    workflows = {parse_manifest(f.manifest).workflow for f in derived if isinstance(f, Freeze)}
    return bool(workflows) and run.verdict.workflow not in workflows


def _is_doubt(fact: Fact) -> bool:
    return isinstance(fact, BadFact) and fact.about == "ancestry"
