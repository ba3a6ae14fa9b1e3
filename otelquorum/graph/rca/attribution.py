"""Turns anomalies into findings about nodes, and links each symptom to the finding that explains
it.

Errors and latency travel back to callers, so they point at a callee. Silence travels downstream, so
it points at an upstream node. A finding that points nowhere is a root cause.
"""

from dataclasses import dataclass, field

from otelquorum.graph.rca.anomalies import Anomalies
from otelquorum.graph.rca.causality import FaultKind
from otelquorum.graph.rca.change_detection import Change
from otelquorum.graph.series.measures import PASSIVE_KINDS, Edge, kind_of

FindingKey = tuple[str, FaultKind]

_MAJORITY = 0.5  # of a node's errors, or of a caller's edges
_SILENCE_SEVERITY = 8.0  # silence ranks like a slowdown of this many doublings
# A node whose callers are still answered is up, and its spans may only be late.
_SECONDS_TO_WAIT_FOR_A_LIVE_NODE = 120
_SAME_TIME = 60  # onsets within this many seconds count as simultaneous
_SMALLEST_LOSS = 0.15
_SHORTEST_TIME_OUT_MS = 500


@dataclass
class Finding:
    """One kind of fault on one node. `because` is the finding that explains it, if any."""

    onset: int  # the index of a slice
    size: float = 0  # severity, on the scale of doublings of latency
    evidence: list[str] = field(default_factory=list)
    because: FindingKey | None = None
    affects: set[str] = field(default_factory=set)  # nodes with no finding of their own


class Findings(dict[FindingKey, Finding]):
    """All findings of a window, by node and kind. Each pass may read those of earlier passes."""

    def __init__(self, anomalies: Anomalies) -> None:
        self._anomalies = anomalies
        self._find_slowness()
        self._find_errors()
        self._find_silence()
        self._find_reduced_flow()
        self._explain_errors()
        self._explain_models()

    def _record(
        self, node: str, kind: FaultKind, change: Change, size: float, evidence: str
    ) -> Finding:
        finding = self.setdefault((node, kind), Finding(change.onset))
        finding.onset, finding.size = min(finding.onset, change.onset), max(finding.size, size)
        finding.evidence.append(evidence)
        return finding

    def _first_of(self, node: str, *kinds: FaultKind) -> FindingKey | None:
        return next(((node, each) for each in kinds if (node, each) in self), None)

    def _explained_wait(self, node: str) -> FindingKey | None:
        """Return the node's `waiting` finding, if another finding explains that wait."""
        waiting = self.get((node, "waiting"))
        return (node, "waiting") if waiting and waiting.because else None

    def _find_slowness(self) -> None:
        anomalies = self._anomalies
        for node, change in anomalies.slow_own.items():
            self._record(
                node, "slow", change, change.size, f"The own time of {node} {_rose(change)}."
            )
        # Time that no callee's span accounts for: on the network, or in a callee without spans.
        outside = anomalies.slow_gaps | {
            edge: change
            for edge, change in anomalies.slow_edges.items()
            if kind_of(edge[1]) in PASSIVE_KINDS
            or (kind_of(edge[1]) == "service" and edge[1] not in anomalies.served)
        }
        inbound: dict[str, float] = {}
        for (_, callee), change in outside.items():
            inbound[callee] = max(inbound.get(callee, 0), change.size)
        for (caller, callee), change in outside.items():
            where = ", outside the callee," if (caller, callee) in anomalies.slow_gaps else ""
            evidence = f"The time of calls from {caller} to {callee}{where} {_rose(change)}."
            own = anomalies.slow_own[caller].size if caller in anomalies.slow_own else 0
            is_callers = callee not in anomalies.slow_own and (
                self._slow_together(caller, outside)
                or (bool(where) and max(own, inbound.get(caller, 0)) > change.size * _MAJORITY)
            )
            self._record(caller if is_callers else callee, "slow", change, change.size, evidence)

        waits = [edge for edge in anomalies.slow_edges if kind_of(edge[0]) != "queue"]
        for caller, callee in waits:
            change = anomalies.slow_edges[caller, callee]
            self._record(
                caller, "waiting", change, 0, f"{caller} waited on {callee}: it {_rose(change)}."
            )
        for caller, callee in sorted(waits, key=lambda edge: _added(anomalies.slow_edges[edge])):
            if reason := self._first_of(callee, "slow", "waiting"):
                self[caller, "waiting"].because = reason

    def _slow_together(self, caller: str, slow: dict[Edge, Change]) -> bool:
        """Whether most of the caller's edges slowed at once while the callees stayed fast for other
        callers. The caller is then at fault."""
        anomalies = self._anomalies
        others = (
            e for e in ((caller, t) for t in anomalies.downstream[caller]) if e in anomalies.edges
        )
        edges = [
            e for e in others if kind_of(e[1]) in PASSIVE_KINDS or e in anomalies.has_client_spans
        ]
        alone = [
            edge
            for edge in edges
            if edge in slow
            and not any((f, edge[1]) in slow for f in anomalies.upstream[edge[1]] if f != caller)
        ]
        onsets = [slow[edge].onset for edge in alone]
        together = max((sum(self._coincide(a, b) for b in onsets) for a in set(onsets)), default=0)
        return together >= 2 and together >= _MAJORITY * len(edges)

    def _coincide(self, one: int, other: int) -> bool:
        bounds = self._anomalies.window.bounds
        return abs(one - other) <= 1 or bool(abs(bounds[one] - bounds[other]) <= _SAME_TIME * 1e9)

    def _may_time_out(self, node: str, onset: int) -> bool:
        """Whether the node's errors may be timeouts: they began when a callee slowed, or that
        callee is now slow enough to cause one."""
        waits = (
            self._anomalies.slow_edges.get((node, t)) for t in self._anomalies.downstream[node]
        )
        return bool(self._explained_wait(node)) and any(
            self._coincide(wait.onset, onset) or wait.after >= _SHORTEST_TIME_OUT_MS
            for wait in waits
            if wait
        )

    def _find_errors(self) -> None:
        anomalies = self._anomalies
        for node, change in anomalies.failing_served.items():
            self._record(
                node, "failing", change, _error_severity(change), f"{node} failed {_share(change)}."
            )
        for node, change in anomalies.failing_unanswered.items():
            evidence = f"Calls from {node} that nobody answered failed {_share(change)}."
            self._record(node, "failing", change, _error_severity(change), evidence)
        for (caller, callee), change in anomalies.failing_edges.items():
            if change.rejected > _MAJORITY:
                evidence = f"{callee} refused the requests of {caller} as invalid {_share(change)}."
                self._record(
                    caller, "bad_requests", change, _error_severity(change), evidence
                ).affects.add(callee)
            elif kind_of(caller) != "queue":
                evidence = f"Calls from {caller} to {callee} failed {_share(change)}."
                self._record(
                    callee, "failing", change, _error_severity(change), evidence
                ).affects.add(caller)

    def _explain_errors(self) -> None:
        anomalies = self._anomalies
        for (node, kind), finding in self.items():
            if kind != "failing":
                continue
            into = [
                anomalies.failing_edges.get((feeder, node)) for feeder in anomalies.upstream[node]
            ]
            own = anomalies.failing_served.get(node)
            errors = own.count if own else sum(change.count for change in into if change)
            calls = {
                t: c
                for t in anomalies.downstream[node]
                if (c := anomalies.failing_edges.get((node, t)))
            }
            gone = [t for t in anomalies.downstream[node] if self._is_down(t)]
            if (node, "silent") in self:
                finding.because = node, "silent"
            elif node in anomalies.failing_unanswered and gone:
                finding.because = gone[0], "silent"
            elif down := self._down_service_behind(node):
                finding.because = down, "silent"
            elif calls and sum(change.count for change in calls.values()) >= _MAJORITY * errors:
                worst = max(calls, key=lambda callee: calls[callee].count)
                is_own_fault = calls[worst].rejected > _MAJORITY
                finding.because = (
                    (node, "bad_requests") if is_own_fault else self._first_of(worst, "failing")
                )
            elif self._may_time_out(node, finding.onset):
                finding.because = node, "waiting"
            elif senders := [f for f in anomalies.upstream[node] if node in self._rejected_by(f)]:
                finding.because = senders[0], "bad_requests"

    def _explain_models(self) -> None:
        """A model that a traced service serves, such as a gateway, shows that service's fault."""
        anomalies = self._anomalies
        for (model, kind), finding in self.items():
            if kind_of(model) != "model" or finding.because:
                continue
            for caller in anomalies.upstream[model]:
                calls = anomalies.weight((caller, model))
                for service in anomalies.downstream[caller]:
                    reason = self._first_of(service, kind, "waiting" if kind == "slow" else kind)
                    if (
                        reason
                        and kind_of(service) == "service"
                        and abs(anomalies.weight((caller, service)) - calls) <= 0.1 * calls
                        and self._coincide(self[reason].onset, finding.onset)
                    ):
                        finding.because = reason

    def _down_service_behind(self, host: str) -> str | None:
        """Return the silent service whose unanswered calls now count against this host."""
        anomalies = self._anomalies
        for caller in anomalies.upstream[host] if kind_of(host) == "external" else ():
            for callee in filter(self._is_down, anomalies.downstream[caller]):
                onset = self[callee, "silent"].onset
                if (
                    caller,
                    callee,
                ) in anomalies.has_client_spans and host in anomalies.fallback_hosts(caller, onset):
                    return callee
        return None

    def _rejected_by(self, sender: str) -> set[str]:
        finding = self.get((sender, "bad_requests"))
        return finding.affects if finding else set()

    def _is_down(self, node: str) -> bool:
        return (node, "silent") in self and self[node, "silent"].because is None

    def _find_silence(self) -> None:
        anomalies, pending = self._anomalies, []
        for node, change in anomalies.silent.items():
            if change.size >= _SECONDS_TO_WAIT_FOR_A_LIVE_NODE or not self._is_answering(
                node, change
            ):
                evidence = f"{node} went silent, after {_rate(change)}."
                self._record(node, "silent", change, _SILENCE_SEVERITY, evidence)
                pending.append(node)
        while pending:
            node = pending.pop()
            finding = self[node, "silent"]
            finding.because = reason = self._reason_for_silence(node, finding)
            if reason and reason not in self:
                feeder, kind = reason
                if kind == "silent":  # it has too little traffic to fail the test itself
                    evidence = f"{feeder} sent nothing after {node} went silent."
                    pending.append(feeder)
                else:
                    evidence = f"{feeder} kept working, but sent {node} nothing."
                self[reason] = Finding(finding.onset, _SILENCE_SEVERITY / 2, [evidence])

    def _attempts(self, feeder: str, node: str, onset: int) -> tuple[float, float]:
        """Return the calls from `feeder` that may have been meant for the node since it fell
        silent, and how many failed."""
        anomalies = self._anomalies
        calls, errors = anomalies.since(anomalies.edges.get((feeder, node), 0), onset + 1)
        if not calls and (feeder, node) in anomalies.has_client_spans:
            rows = [
                anomalies.edges[feeder, host] for host in anomalies.fallback_hosts(feeder, onset)
            ]
            sums = [
                anomalies.since(r, onset + 1) for r in (*rows, anomalies.unanswered.get(feeder, 0))
            ]
            return sum(each[0] for each in sums), sum(each[1] for each in sums)
        return calls, errors

    def _is_answering(self, node: str, change: Change) -> bool:
        attempts = [self._attempts(f, node, change.onset) for f in self._anomalies.upstream[node]]
        return any(errors < calls * _MAJORITY for calls, errors in attempts)

    def _reason_for_silence(self, node: str, finding: Finding) -> FindingKey | None:
        """Return the upstream finding that leaves the node without work, or None if work is still
        sent to it, so that the node itself is down."""
        anomalies, onset = self._anomalies, finding.onset
        reasons: list[FindingKey] = []
        bounds = anomalies.window.bounds
        for feeder in sorted(anomalies.upstream[node], key=lambda f: -anomalies.weight((f, node))):
            last = anomalies.last_active(feeder)
            is_quiet = (
                bounds[last + 1] - bounds[onset]
                <= (_SAME_TIME if feeder in anomalies.silent else 10) * 1e9
            )
            if self._attempts(feeder, node, onset)[0] or last < 0:
                if last >= 0:
                    finding.evidence.append(f"{feeder} kept calling {node}.")
                    return None
            elif is_quiet and last + 1 < len(bounds) - 1:
                reasons.append((feeder, "silent"))
            elif kind_of(feeder) != "queue" and (
                kind_of(node) != "service"
                or (feeder, node) in anomalies.has_client_spans
                or node not in anomalies.served
            ):
                if (feeder, node) in anomalies.edges:
                    reasons.append((feeder, "dropping"))
            else:
                finding.evidence.append(f"{feeder}, which feeds {node}, stayed active.")
                return None
        return next(iter(reasons), None)

    def _find_reduced_flow(self) -> None:
        anomalies = self._anomalies
        for (queue, consumer), change in anomalies.lagging.items():
            evidence = f"The wait of messages in {queue} for {consumer} {_rose(change)}."
            self._record(consumer, "lagging", change, change.size, evidence).affects.add(queue)
        for (source, target), change in anomalies.reduced_flow.items():
            passed = f"{change.after:,.0f} where {change.before:,.0f} were due"
            if kind_of(source) == "queue":
                # If the consumer sent no span at all, leave it to the silence test.
                if anomalies.last_active(target) >= change.onset + 2:
                    evidence = f"Of the messages in {source}, {target} took {passed}."
                    self._record(target, "lagging", change, change.size, evidence).affects.add(
                        source
                    )
            elif (
                not self._is_down(target)
                and anomalies.share_passed_on(source, change.onset) < 1 - _SMALLEST_LOSS
            ):
                evidence = f"{source} took in {change.count:,.0f}, and sent {target} {passed}."
                self._record(source, "dropping", change, change.size, evidence).affects.add(target)

        for (node, kind), finding in self.items():
            if kind == "lagging":
                own = self._first_of(node, "silent", "failing", "slow")
                finding.because = own or self._explained_wait(node)
            elif kind == "dropping":
                finding.because = self._reason_for_reduced_flow(node)

    def _reason_for_reduced_flow(self, node: str) -> FindingKey | None:
        anomalies = self._anomalies
        reasons: list[FindingKey | None] = [
            *(
                (f, "bad_requests")
                for f in anomalies.upstream[node]
                if node in self._rejected_by(f)
            ),
            self._first_of(node, "silent", "failing", "bad_requests"),
            *(
                self._first_of(t, "failing")
                for t in anomalies.downstream[node]
                if (node, t) in anomalies.failing_edges
            ),
            *((t, "silent") for t in anomalies.downstream[node] if self._is_down(t)),
            self._first_of(node, "lagging"),
            *(self._first_of(f, "silent") for f in anomalies.upstream[node]),
            *(
                self._first_of(f, "dropping")
                for f in anomalies.upstream[node]
                if (f, node) in anomalies.reduced_flow
            ),
        ]
        return next(filter(None, reasons), self._explained_wait(node))


def _added(change: Change) -> float:
    return (change.after - change.before) * change.count


def _error_severity(change: Change) -> float:
    return _SILENCE_SEVERITY / 2 * (1 + change.size)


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
