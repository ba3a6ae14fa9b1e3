"""What is wrong with each node, and which other finding accounts for it.

Errors and latency travel back to callers, so they point at a callee. Silence travels downstream, so
it points at a feeder. A finding that points nowhere is a cause.
"""

from dataclasses import dataclass, field
from typing import Literal

from otelquorum.graph.rca.anomalies import Survey
from otelquorum.graph.rca.change_detection import Change
from otelquorum.graph.series.measures import PASSIVE_KINDS, Edge, kind_of

# In the order in which they name a node that has several. `waiting` is never a cause.
Trouble = Literal["silent", "failing", "bad_requests", "slow", "lagging", "dropping", "waiting"]
Key = tuple[str, Trouble]

_MOST = 0.5  # of a node's errors, or of a caller's edges
_SILENCE = 8.0  # as bad as a slowdown of that many doublings
# A node whose callers are still answered is up, and its spans may only be late.
_SECONDS_TO_WAIT_FOR_A_LIVE_NODE = 120
_SAME_TIME = 60  # seconds
_SMALLEST_LOSS = 0.15
_SHORTEST_TIME_OUT_MS = 500


@dataclass
class Finding:
    onset: int  # the slice
    size: float = 0  # in doublings, or as bad as that many
    evidence: list[str] = field(default_factory=list)
    because: Key | None = None
    touches: set[str] = field(
        default_factory=set
    )  # nodes that feel it, with no finding of their own


class Findings(dict[Key, Finding]):
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._find_slowness()
        self._find_errors()
        self._find_silence()
        self._find_less()
        self._explain_errors()

    def _note(
        self, node: str, trouble: Trouble, change: Change, size: float, evidence: str
    ) -> Finding:
        finding = self.setdefault((node, trouble), Finding(change.onset))
        finding.onset, finding.size = min(finding.onset, change.onset), max(finding.size, size)
        finding.evidence.append(evidence)
        return finding

    def _first_of(self, node: str, *troubles: Trouble) -> Key | None:
        return next(((node, each) for each in troubles if (node, each) in self), None)

    def _held_up(self, node: str) -> Key | None:
        """Its wait on a callee, if another finding accounts for that."""
        waiting = self.get((node, "waiting"))
        return (node, "waiting") if waiting and waiting.because else None

    def _find_slowness(self) -> None:
        survey = self._survey
        for node, change in survey.slow_own.items():
            self._note(
                node, "slow", change, change.size, f"The own time of {node} {_rose(change)}."
            )
        # Time that the callee did not spend: on the way to it, or in one that emits no spans.
        outside = survey.slow_gaps | {
            edge: change
            for edge, change in survey.slow_edges.items()
            if kind_of(edge[1]) in PASSIVE_KINDS
            or (kind_of(edge[1]) == "service" and edge[1] not in survey.served)
        }
        inbound: dict[str, float] = {}
        for (_, callee), change in outside.items():
            inbound[callee] = max(inbound.get(callee, 0), change.size)
        for (caller, callee), change in outside.items():
            where = ", outside the callee," if (caller, callee) in survey.slow_gaps else ""
            evidence = f"The time of calls from {caller} to {callee}{where} {_rose(change)}."
            own = survey.slow_own[caller].size if caller in survey.slow_own else 0
            is_callers = callee not in survey.slow_own and (
                self._slow_together(caller, outside)
                or (bool(where) and max(own, inbound.get(caller, 0)) > change.size * _MOST)
            )
            self._note(caller if is_callers else callee, "slow", change, change.size, evidence)

        waits = [edge for edge in survey.slow_edges if kind_of(edge[0]) != "queue"]
        for caller, callee in waits:
            change = survey.slow_edges[caller, callee]
            self._note(
                caller, "waiting", change, 0, f"{caller} waits on {callee}: it {_rose(change)}."
            )
        for caller, callee in sorted(waits, key=lambda edge: _added(survey.slow_edges[edge])):
            if reason := self._first_of(callee, "slow", "waiting"):
                self[caller, "waiting"].because = reason

    def _slow_together(self, caller: str, slow: dict[Edge, Change]) -> bool:
        """Most edges out of it slowed, and their callees are no slower for anyone else."""
        survey = self._survey
        others = (e for e in ((caller, t) for t in survey.targets[caller]) if e in survey.edges)
        edges = [
            e for e in others if kind_of(e[1]) in PASSIVE_KINDS or e in survey.has_client_spans
        ]
        alone = [
            edge
            for edge in edges
            if edge in slow
            and not any((f, edge[1]) in slow for f in survey.feeders[edge[1]] if f != caller)
        ]
        onsets = [slow[edge].onset for edge in alone]
        together = max((sum(self._coincide(a, b) for b in onsets) for a in set(onsets)), default=0)
        return together >= 2 and together >= _MOST * len(edges)

    def _coincide(self, one: int, other: int) -> bool:
        bounds = self._survey.timeline.bounds
        return abs(one - other) <= 1 or bool(abs(bounds[one] - bounds[other]) <= _SAME_TIME * 1e9)

    def _may_time_out(self, node: str, onset: int) -> bool:
        """Its errors began as a callee slowed, or that callee now takes long enough by itself."""
        waits = (self._survey.slow_edges.get((node, t)) for t in self._survey.targets[node])
        return bool(self._held_up(node)) and any(
            self._coincide(wait.onset, onset) or wait.after >= _SHORTEST_TIME_OUT_MS
            for wait in waits
            if wait
        )

    def _find_errors(self) -> None:
        survey = self._survey
        for node, change in survey.failing_served.items():
            self._note(
                node, "failing", change, _badness(change), f"{node} failed {_share(change)}."
            )
        for node, change in survey.failing_unanswered.items():
            evidence = f"Calls from {node} that nobody answered failed {_share(change)}."
            self._note(node, "failing", change, _badness(change), evidence)
        for (caller, callee), change in survey.failing_edges.items():
            if change.rejected > _MOST:
                evidence = f"{callee} refused the requests of {caller} as invalid {_share(change)}."
                self._note(caller, "bad_requests", change, _badness(change), evidence).touches.add(
                    callee
                )
            elif kind_of(caller) != "queue":
                evidence = f"Calls from {caller} to {callee} failed {_share(change)}."
                self._note(callee, "failing", change, _badness(change), evidence).touches.add(
                    caller
                )

    def _explain_errors(self) -> None:
        survey = self._survey
        for (node, trouble), finding in self.items():
            if trouble != "failing":
                continue
            into = [survey.failing_edges.get((feeder, node)) for feeder in survey.feeders[node]]
            own = survey.failing_served.get(node)
            errors = own.count if own else sum(change.count for change in into if change)
            calls = {
                t: c for t in survey.targets[node] if (c := survey.failing_edges.get((node, t)))
            }
            gone = [t for t in survey.targets[node] if self._is_gone(t)]
            if (node, "silent") in self:
                finding.because = node, "silent"
            elif node in survey.failing_unanswered and gone:
                finding.because = gone[0], "silent"
            elif behind := self._gone_behind(node):
                finding.because = behind, "silent"
            elif calls and sum(change.count for change in calls.values()) >= _MOST * errors:
                worst = max(calls, key=lambda callee: calls[callee].count)
                is_own_fault = calls[worst].rejected > _MOST
                finding.because = (
                    (node, "bad_requests") if is_own_fault else self._first_of(worst, "failing")
                )
            elif self._may_time_out(node, finding.onset):
                finding.because = node, "waiting"
            elif senders := [f for f in survey.feeders[node] if node in self._rejected_by(f)]:
                finding.because = senders[0], "bad_requests"

    def _gone_behind(self, host: str) -> str | None:
        survey = self._survey
        for caller in survey.feeders[host] if kind_of(host) == "external" else ():
            for callee in filter(self._is_gone, survey.targets[caller]):
                onset = self[callee, "silent"].onset
                if (caller, callee) in survey.has_client_spans and host in survey.stand_ins(
                    caller, onset
                ):
                    return callee
        return None

    def _rejected_by(self, sender: str) -> set[str]:
        finding = self.get((sender, "bad_requests"))
        return finding.touches if finding else set()

    def _is_gone(self, node: str) -> bool:
        return (node, "silent") in self and self[node, "silent"].because is None

    def _find_silence(self) -> None:
        survey, pending = self._survey, []
        for node, change in survey.silent.items():
            if change.size >= _SECONDS_TO_WAIT_FOR_A_LIVE_NODE or not self._is_answering(
                node, change
            ):
                evidence = (
                    f"{node} has been silent for {change.after:,.0f} s, after {_rate(change)}."
                )
                self._note(node, "silent", change, _SILENCE, evidence)
                pending.append(node)
        while pending:
            node = pending.pop()
            finding = self[node, "silent"]
            finding.because = reason = self._starved_by(node, finding)
            if reason and reason not in self:
                feeder, trouble = reason
                if trouble == "silent":  # too sparse to tell by itself
                    evidence = f"{feeder} has sent nothing since {node} fell silent."
                    pending.append(feeder)
                else:
                    evidence = f"{feeder} still works, but sends {node} nothing."
                self[reason] = Finding(finding.onset, _SILENCE / 2, [evidence])

    def _attempts(self, feeder: str, node: str, onset: int) -> tuple[float, float]:
        """The calls that may have been for the node since it fell silent, and their errors."""
        survey = self._survey
        calls, errors = survey.since(survey.edges.get((feeder, node), 0), onset + 1)
        if not calls and (feeder, node) in survey.has_client_spans:
            rows = [survey.edges[feeder, host] for host in survey.stand_ins(feeder, onset)]
            sums = [survey.since(r, onset + 1) for r in (*rows, survey.unanswered.get(feeder, 0))]
            return sum(each[0] for each in sums), sum(each[1] for each in sums)
        return calls, errors

    def _is_answering(self, node: str, change: Change) -> bool:
        attempts = [self._attempts(f, node, change.onset) for f in self._survey.feeders[node]]
        return any(errors < calls * _MOST for calls, errors in attempts)

    def _starved_by(self, node: str, finding: Finding) -> Key | None:
        """Why it has no work; or None if it is being fed, and so is down."""
        survey, onset = self._survey, finding.onset
        reasons: list[Key] = []
        bounds = survey.timeline.bounds
        for feeder in sorted(survey.feeders[node], key=lambda f: -survey.weight((f, node))):
            last = survey.last_active(feeder)
            is_quiet = (
                bounds[last + 1] - bounds[onset]
                <= (_SAME_TIME if feeder in survey.silent else 10) * 1e9
            )
            if self._attempts(feeder, node, onset)[0] or last < 0:
                if last >= 0:
                    finding.evidence.append(f"{feeder} is still calling {node}.")
                    return None
            elif is_quiet and last + 1 < len(bounds) - 1:
                reasons.append((feeder, "silent"))
            elif kind_of(feeder) != "queue" and (
                kind_of(node) != "service"
                or (feeder, node) in survey.has_client_spans
                or node not in survey.served
            ):
                if (feeder, node) in survey.edges:
                    reasons.append((feeder, "dropping"))
            else:
                finding.evidence.append(f"{feeder}, which feeds {node}, is not silent.")
                return None
        return next(iter(reasons), None)

    def _find_less(self) -> None:
        survey = self._survey
        for (queue, consumer), change in survey.lagging.items():
            evidence = f"The wait of messages in {queue} for {consumer} {_rose(change)}."
            self._note(consumer, "lagging", change, change.size, evidence).touches.add(queue)
        for (source, target), change in survey.less.items():
            passed = f"{change.after:,.0f} where {change.before:,.0f} were due"
            if kind_of(source) == "queue":
                # With no span at all, it is for the test of silence to say if they are only late.
                if survey.last_active(target) >= change.onset + 2:
                    evidence = f"Of the messages in {source}, {target} took {passed}."
                    self._note(target, "lagging", change, change.size, evidence).touches.add(source)
            elif (
                not self._is_gone(target)
                and survey.share_passed_on(source, change.onset) < 1 - _SMALLEST_LOSS
            ):
                evidence = f"{source} took in {change.count:,.0f}, and sent {target} {passed}."
                self._note(source, "dropping", change, change.size, evidence).touches.add(target)

        for (node, trouble), finding in self.items():
            if trouble == "lagging":
                own = self._first_of(node, "silent", "failing", "slow")
                finding.because = own or self._held_up(node)
            elif trouble == "dropping":
                finding.because = self._why_less(node)

    def _why_less(self, node: str) -> Key | None:
        survey = self._survey
        reasons: list[Key | None] = [
            *((f, "bad_requests") for f in survey.feeders[node] if node in self._rejected_by(f)),
            self._first_of(node, "silent", "failing", "bad_requests"),
            *(
                self._first_of(t, "failing")
                for t in survey.targets[node]
                if (node, t) in survey.failing_edges
            ),
            *((t, "silent") for t in survey.targets[node] if self._is_gone(t)),
            self._first_of(node, "lagging"),
            *(self._first_of(f, "silent") for f in survey.feeders[node]),
            *(
                self._first_of(f, "dropping")
                for f in survey.feeders[node]
                if (f, node) in survey.less
            ),
        ]
        return next(filter(None, reasons), self._held_up(node))


def _added(change: Change) -> float:
    return (change.after - change.before) * change.count


def _badness(change: Change) -> float:
    return _SILENCE / 2 * (1 + change.size)


def _milliseconds(time: float) -> str:
    return f"{time / 1000:,.1f} s" if time >= 1000 else f"{time:.{0 if time >= 10 else 1}f} ms"


def _rose(change: Change) -> str:
    before, after = _milliseconds(change.before), _milliseconds(change.after)
    return f"rose from {before} to {after} on average, over {change.count:,.0f} calls"


def _share(change: Change) -> str:
    return f"{change.after:.0%} of the time, against {change.before:.0%} before"


def _rate(change: Change) -> str:
    per_minute = change.before * 60
    return f"{per_minute:,.{0 if per_minute >= 10 else 1}f} calls a minute"
