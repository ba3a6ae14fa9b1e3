"""The changes of one transaction: facts, verdicts, history and counters, written together."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice

from msgspec.structs import replace

from otelquorum.quorum.facts import MAX_FACTS, BadFact, Fact, Freeze
from otelquorum.quorum.manifest import Manifest, parse_manifest
from otelquorum.quorum.times import LATEST
from otelquorum.quorum.verdict import Verdict, judge
from otelquorum.runs.counting import LAST_ALARM, RUNS, newly_counted, workflow_label
from otelquorum.runs.delivery import Delivery
from otelquorum.runs.labels import Labels
from otelquorum.runs.notices import notice_for, standing_announcement
from otelquorum.runs.rules import Rules
from otelquorum.runs.sources import SourceLearner
from otelquorum.runs.standing import Standing, stand
from otelquorum.runs.tally import Tally
from otelquorum.store.codec import encode
from otelquorum.store.rows import CounterKey, LabelSet, RunRow, Source, Transition
from otelquorum.store.writes import Transaction


class Posting:
    """Make it after the runs are locked, so that `now` is later than their last change."""

    def __init__(
        self,
        transaction: Transaction,
        rules: Rules,
        labels: Labels,
        learner: SourceLearner,
        now: int,
    ) -> None:
        self._transaction, self._rules, self._labels, self._now = transaction, rules, labels, now
        self._delivery = Delivery(transaction, rules.patience, now)
        self._learner = learner
        self._sources: list[Source] = []
        self._opened: list[RunRow] = []
        self._updated: list[tuple[RunRow, RunRow]] = []
        self._relabelled: dict[str, LabelSet] = {}
        self._rewritten: list[int] = []
        self._withdrawn: list[int] = []
        self._facts: list[tuple[int, int, list[Fact]]] = []
        self._history: list[tuple[int, int, Transition]] = []
        self._notices: list[tuple[str, str]] = []
        self.tally = Tally(transaction)

    def open(self, key: int, run_id: str, service: str, arrived: Iterable[Fact]) -> None:
        facts = self._add_facts(key, [], arrived)
        self._opened.append(self._judge(key, run_id, service, None, facts))

    def extend(self, run: RunRow, stored: list[Fact], arrived: Iterable[Fact]) -> None:
        facts = self._add_facts(run.id, stored, arrived)
        if len(facts) > len(stored):
            self._review(run, facts)

    def replace_derived(
        self, kept_since: Mapping[str, int], run: RunRow, stored: list[Fact], derived: list[Fact]
    ) -> None:
        """Takes back what the policy derived before and no longer does. A run that has settled
        keeps the facts whose spans have expired, so that a partial replay cannot undo them.
        `kept_since` says, for each trace, from when its spans are still kept."""
        wanted = {fact.identity() for fact in derived}
        # An inner workflow may have held an id that it only inherited from this one.
        is_firm = run.is_firm and not _is_of_other_work(run, derived) and not _is_presumed(stored)

        def stays(fact: Fact) -> bool:
            if not fact.derived or fact.identity() in wanted:
                return True
            is_expired = fact.received_at < kept_since.get(fact.trace_id or "", LATEST)
            return is_firm and (not derived or (is_expired and not _is_doubt(fact)))

        kept = list(filter(stays, stored))
        if len(kept) == len(stored):
            self.extend(run, stored, derived)
        elif kept or derived:
            self._rewritten.append(run.id)
            self._review(run, self._add_facts(run.id, [], kept + derived))
        else:  # it was a part of another run
            self.withdraw(run)

    def withdraw(self, run: RunRow) -> None:
        self._withdrawn.append(run.id)
        self.tally.move(run, -1)

    def introduce(self, manifest: Manifest) -> None:
        """Starts a workflow's series at 0 before its first run."""
        self.tally.add(CounterKey(RUNS, manifest.workflow, "", "waiting"), 0)
        self._labels.introduce(manifest.workflow, manifest.branches, "", self.tally)
        self._relabelled[manifest.workflow] = LabelSet(manifest.workflow, manifest.labels)
        self._labels.forget_label_sets(manifest.workflow)

    def reconsider(self, run: RunRow, stored: list[Fact], arrived: Iterable[Fact]) -> None:
        """Judges the run again even if nothing is new."""
        self._review(run, self._add_facts(run.id, stored, arrived))

    def let_stand(self, run: RunRow) -> None:
        """For a verdict that still holds, and may now settle."""
        settled, since, due_at = self._stand(run.verdict, run)
        row = replace(run, settled=settled, standing_since=since, due_at=due_at)
        self._updated.append((run, self._enter(row, run)))

    def may_lack_facts(self, run: RunRow) -> bool:
        """Then it must be judged again before it settles."""
        return not run.is_firm and bool(self._delivery.losses(run.verdict, run.created_at))

    def backdate(self, run: RunRow) -> None:
        """For a run that was opened while the clock was ahead."""
        row = replace(run, created_at=self._now, backdated=True)
        self.tally.move(run, -1)
        self.tally.move(row, 1)
        self._updated.append((run, row))

    def write(self) -> None:
        self._transaction.delete_runs(self._withdrawn)
        self._transaction.delete_facts(self._rewritten)
        self._transaction.insert_runs(self._opened)
        self._transaction.update_runs(self._updated)
        self._transaction.insert_facts(self._facts)
        self._transaction.insert_history(self._history)
        self._transaction.set_labels(self._relabelled)
        self._transaction.notices.add(self._notices, self._now)
        self.tally.write()
        self._transaction.sources.set(self._sources)

    def _review(self, run: RunRow, facts: list[Fact]) -> None:
        self._updated.append((run, self._judge(run.id, run.run_id, run.service, run, facts)))

    def _add_facts(self, key: int, stored: list[Fact], arrived: Iterable[Fact]) -> list[Fact]:
        known: dict[Hashable, Fact] = {}
        for fact in (*stored, *arrived):
            known.setdefault(fact.identity(), fact)
        facts = list(islice(known.values(), MAX_FACTS))
        if new := facts[len(stored) :]:
            self._facts.append((key, len(stored), new))
        return facts

    def _judge(
        self, key: int, run_id: str, service: str, before: RunRow | None, facts: list[Fact]
    ) -> RunRow:
        now, old = self._now, before.verdict if before else None
        verdict = judge(facts, now, self._rules.tolerances)
        standing = self._stand(verdict, before)
        created_at = before.created_at if before else now
        if standing.settled and not (before and before.is_firm):
            known = len(facts)
            facts = self._add_facts(key, facts, self._delivery.losses(verdict, created_at))
            if len(facts) > known:
                verdict = judge(facts, now, self._rules.tolerances)
                standing = self._stand(verdict, before)
        if verdict.replayed:
            created_at = verdict.frozen_at or created_at

        changes = before.changes if before else 0
        if old is None or (old.state, old.reason) != (verdict.state, verdict.reason):
            change = Transition(now, verdict.state, verdict.reason, verdict.explanation)
            self._history.append((key, changes, change))
            changes += 1

        row = RunRow(
            id=key,
            run_id=run_id,
            created_at=created_at,
            verdict=verdict,
            settled=standing.settled,
            standing_since=standing.since,
            due_at=standing.due_at,
            changes=changes,
            counted=before.counted if before else frozenset(),
            service=service,
            # One with no manifest has no deadline, so it would count against the caps for ever.
            open_facts=len(facts) if standing.since is None and verdict.deadline else 0,
            is_folded=False,
            kept_from=max(now, verdict.deadline or 0),
            announced=before.announced if before else None,
            backdated=verdict.replayed or bool(before and before.backdated),
        )
        if verdict.workflow is not None:
            self._label(verdict.workflow, row, before, facts)
            if standing.since is not None and not row.is_folded:
                self._sources += self._learner.learn(verdict, facts, self._transaction, now)
        return self._enter(row, before)

    def _stand(self, verdict: Verdict, before: RunRow | None) -> Standing:
        return stand(verdict, before, self._now, self._delivery, self._rules.patience)

    def _enter(self, run: RunRow, before: RunRow | None) -> RunRow:
        if run.settled:
            self._count(run)
            if self._rules.announces and (notice := notice_for(run)):
                self._notices.append((run.run_id, encode(notice)))
                run.announced = standing_announcement(run)
        if before:
            self.tally.move(before, -1)
        self.tally.move(run, 1)
        return run

    def _label(self, workflow: str, run: RunRow, before: RunRow | None, facts: list[Fact]) -> None:
        verdict = run.verdict
        if before and (before.verdict.workflow, before.verdict.labels) == (
            workflow,
            verdict.labels,
        ):
            run.is_folded, run.series = before.is_folded, before.series
        else:
            key, is_new = workflow, False
            # A policy's runs have their policy's labels, and an older policy's must not return.
            is_policys = workflow in self._labels.in_policy and not verdict.out_of_scope
            if not is_policys and not any(fact.derived for fact in facts):
                wanted = LabelSet(workflow, verdict.labels)
                key, is_new = self._labels.key_for(wanted, self._transaction)
            run.is_folded = not self._labels.admits(key, run.service, self.tally)
            if run.is_folded:
                self._labels.forget_label_sets(workflow)
            elif key != workflow:
                run.series = key
                if is_new:
                    self._relabelled[key] = LabelSet(workflow, verdict.labels)
        self._labels.introduce(workflow_label(run), verdict.branches, run.service, self.tally)

    def _count(self, run: RunRow) -> None:
        workflow, new = workflow_label(run), newly_counted(run.verdict, run.counted)
        label = self._labels.branch
        # A set, because the branches that share a label still count their run once.
        for series in {
            CounterKey(metric, workflow, branch and label(workflow, branch, self.tally), outcome)
            for metric, branch, outcome in new
        }:
            if series.metric == LAST_ALARM:
                self.tally.stamp(series, self._now)
            else:
                self.tally.add(series, 1)
        run.counted |= new


def _is_of_other_work(run: RunRow, derived: list[Fact]) -> bool:
    workflows = {parse_manifest(f.manifest).workflow for f in derived if isinstance(f, Freeze)}
    return bool(workflows) and run.verdict.workflow not in workflows


def _is_presumed(facts: list[Fact]) -> bool:
    return {fact.presumed for fact in facts if isinstance(fact, Freeze)} == {True}


def _is_doubt(fact: Fact) -> bool:
    return isinstance(fact, BadFact) and fact.about == "ancestry"
