"""Opens, updates and closes incidents, one tick of span time after another.

A tick depends only on the stored series and on the incidents that were known before it. A stretch
of time can therefore be evaluated again when its spans arrive late, with the result that a live
run would have had.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from otelquorum.common.times import DAY, HOUR, MINUTE, SECOND
from otelquorum.graph.deploys import deploys_near
from otelquorum.graph.incidents import baseline, signals
from otelquorum.graph.incidents.model import LOSS_KINDS, Incident
from otelquorum.graph.incidents.routine import is_routine
from otelquorum.graph.rca.anomalies import ARRIVAL_DELAY, Anomalies
from otelquorum.graph.rca.causality import PRECEDENCE
from otelquorum.graph.rca.hypotheses import MAX_EVIDENCE, Hypothesis, rank
from otelquorum.graph.rca.window import SlicedWindow, SliceReader
from otelquorum.graph.series.measures import Edge, kind_of
from otelquorum.graph.series.sparse import STEP

TICK = 30 * SECOND
LONG_WINDOW = 30 * MINUTE  # for gradual changes and rare calls; evaluated once per _WINDOW
MEMORY = 3 * HOUR  # how long a closed incident can still be in a baseline
MAX_OPEN = 200
_WINDOW = 5 * MINUTE
_BASELINE = HOUR

# How long a change must last to be confirmed.
_MIN_DURATION = 50 * SECOND
_MIN_UNDEMANDED_SILENCE = 150 * SECOND  # nothing is seen to wait for the node
_MIN_AFTER_DEPLOY = 90 * SECOND
_MIN_WARM_UP = 200 * SECOND  # slowness after a deploy

_NATS_TO_CONFIRM = 18  # about one in 60 million by chance
_NATS_TO_RECOVER = 12
_HEALTHY_FOR = MINUTE
_IDLE_FOR = DAY  # a failing or slow node that gets no more calls is let go after this
_SAME_ONSET = 2 * MINUTE
_SAME_INCIDENT = 3 * MINUTE  # a relapse within this time reopens it
_FLAPPING = 10 * MINUTE  # the third brief fault in this time is confirmed
_MIN_AFTERMATH = 10 * MINUTE
_MAX_SIGNALS = 18


class _Extent(NamedTuple):
    """What an incident's signals show at a tick."""

    end: int  # when its last healthy stretch began; the tick itself if there is none
    during: list[tuple[float, float]]  # each signal's amount and exposure up to `end`
    after: list[tuple[float, float]]


class Tracker:
    """Evaluates ticks in order, and keeps the resulting incidents in `incidents`."""

    def __init__(
        self,
        slices: SliceReader,
        declared: Sequence[Edge],
        incidents: Iterable[Incident],
        delayed: Mapping[str, int],
    ) -> None:
        """`delayed` has the time of the newest span of each service whose spans come late."""
        self._slices, self._declared, self._delayed = slices, declared, delayed
        self.incidents = {each.id: each for each in incidents}
        self._known: list[Incident] = []  # as of the tick in progress
        self._tick = 0
        self._measured = slices.read([])  # the window of the latest tick

    def next_tick(self, after: int) -> int:
        """Ticks are closer while a new change is pending, so that it is confirmed in time."""
        is_watching = any(
            each.status == "pending" and 0 <= after - each.opened_at < _MIN_WARM_UP
            for each in self.incidents.values()
        )
        stride = max(STEP if is_watching else TICK, self._slices.step_at(after))
        return (after // stride + 1) * stride

    def evaluate(self, previous: int, tick: int) -> bool:
        """Bring the incidents up to `tick`. Return whether there was any data to look at."""
        self._tick, step = tick, self._slices.step_at(tick)
        self._forget_earlier_attempts(previous)
        length = max(_WINDOW, 3 * step)
        self._measured = measured = self._window(length, step)
        for incident in list(self._known):
            if incident.is_open_at(previous + 1):
                self._check_recovery(incident)
        if has_data := bool(measured.counts.any()):
            self._detect(measured, length)
            if tick % _WINDOW == 0 and length < LONG_WINDOW:
                self._detect(self._window(LONG_WINDOW, step), length)
        self._withdraw_unconfirmed(previous)
        return has_data

    def _window(self, length: int, step: int) -> SlicedWindow:
        start = self._tick - length
        # A baseline that starts on a round time reuses the slices of the tick before.
        before = max(_BASELINE, 12 * step) + start % (3 * MINUTE) - 3 * MINUTE
        return self._slices.window(start, self._tick, before, self._measured)

    # A stretch that is evaluated again has incidents already. These keep their ids if they are
    # confirmed again, and are withdrawn if not.

    def _forget_earlier_attempts(self, previous: int) -> None:
        tick, self._known = self._tick, []
        for each in list(self.incidents.values()):
            if each.status == "withdrawn" or not each.is_open_at(tick - MEMORY):
                continue
            if each.status != "confirmed" and previous < each.opened_at <= tick:
                del self.incidents[each.id]
            elif self._known_from(each) <= previous:
                self._known.append(each)
                each.signals = [s for s in each.signals if s.added_at <= tick] or each.signals

    def _known_from(self, incident: Incident) -> int:
        if incident.status != "confirmed":
            return incident.opened_at
        return incident.started_at if self._is_final(incident) else incident.decided_at or 0

    def _is_final(self, incident: Incident) -> bool:
        """Whether the data in which it was found has since been rolled up into coarser steps."""
        return self._slices.step_at(incident.started_at) > incident.step

    def _withdraw_unconfirmed(self, previous: int) -> None:
        known = {each.id for each in self._known}
        for each in self.incidents.values():
            is_due = each.status == "confirmed" and previous < (each.decided_at or 0) <= self._tick
            if (
                is_due
                and each.id not in known
                and not self._is_final(each)
                and not each.close_reason
            ):
                self._withdraw(each)

    def _withdraw(self, incident: Incident) -> None:
        incident.status = "withdrawn"
        incident.closed_at = max(incident.closed_at or 0, self._tick)
        incident.ended_at = incident.ended_at or self._tick
        self._known = [each for each in self._known if each is not incident]

    def _remove(self, incident: Incident) -> None:
        del self.incidents[incident.id]
        self._known = [each for each in self._known if each is not incident]

    # Recovery

    def _extent(self, incident: Incident) -> _Extent:
        bounds = self._measured.bounds
        readings = [signals.read(s, self._measured, self._slices.index) for s in incident.signals]
        # Skip a wide slice that began before the onset: its healthy calls are no recovery.
        starts = np.searchsorted(bounds[:-1], [each.since for each in incident.signals]).tolist()
        last = max(map(signals.end_of_fault, incident.signals, readings, starts))
        end = int(bounds[last])
        # Older slices are wider, so the time that was noted while they were narrow is the better.
        if self._tick - end > _WINDOW:
            earliest = bounds[last - 1] if last else 0
            end = noted if earliest < (noted := incident.faulty_until) <= bounds[last + 1] else end
        during = [each.sums(start, last) for each, start in zip(readings, starts, strict=True)]
        return _Extent(end, during, [each.sums(last) for each in readings])

    def _check_recovery(self, incident: Incident) -> None:
        tick = self._tick
        if incident.close_reason or (incident.closed_at and self._is_final(incident)):
            return
        extent = self._extent(incident)
        incident.faulty_until = extent.end
        evidence = max(
            signals.evidence_of_recovery(signal, *after)
            for signal, after in zip(incident.signals, extent.after, strict=True)
        )
        healthy_for = tick - extent.end
        is_idle = healthy_for >= _IDLE_FOR and incident.kind != "silent"
        if is_idle or (evidence >= _NATS_TO_RECOVER and healthy_for >= _HEALTHY_FOR):
            incident.ended_at, incident.closed_at = max(extent.end, incident.started_at), tick
            incident.disturbed_until = extent.end + self._slices.step_at(tick)
            if incident.status == "pending":
                incident.status, incident.decided_at = "brief", tick
            elif _was_only_less_traffic(incident, extent) or self._was_a_deploy(incident, extent):
                self._withdraw(incident)
        elif incident.status == "pending" and tick - incident.seen_at > 2 * _WINDOW:
            self._remove(incident)
        elif not self._is_open(incident):  # it had seemed to recover, before the late spans came
            incident.ended_at = incident.closed_at = None

    def _was_a_deploy(self, incident: Incident, extent: _Extent) -> bool:
        """Whether it was a restart. The new version shows only once that is over."""
        incident.deploys = incident.deploys or deploys_near(
            self._slices.tables, incident.node, (), incident.started_at
        )
        return bool(incident.deploys) and not _has_lasted(incident, extent)

    # Detection

    def _detect(self, measured: SlicedWindow, recent: int) -> None:
        index, tick = self._slices.index, self._tick
        window = baseline.without_incidents(measured, self._known, index, tick - recent)
        anomalies = Anomalies(index, window, self._declared, tick + ARRIVAL_DELAY)
        hypotheses = rank(anomalies)
        causes = {each.node for each in hypotheses}
        explained = {node for each in hypotheses for node in each.explains} - causes
        for each in self._known:
            if each.status == "pending" and each.node in explained:
                self._remove(each)
        for hypothesis in hypotheses:
            own = [each for each in self._known if each.node == hypothesis.node]
            incident = next((each for each in own if self._is_open(each)), None)
            if incident and incident.status == "confirmed":
                self._update(incident, hypothesis, anomalies)
            elif not self._is_accounted_for(hypothesis, causes):
                self._watch(incident, hypothesis, anomalies)

    def _is_open(self, incident: Incident) -> bool:
        return incident.is_open_at(self._tick + 1)

    def _is_accounted_for(self, hypothesis: Hypothesis, causes: set[str]) -> bool:
        """Whether it is only late spans, or belongs to an incident that is known already."""
        node, kind, tick = hypothesis.node, hypothesis.kind, self._tick
        if kind in LOSS_KINDS and self._delayed.get(node, tick) < tick:
            return True
        for other in self._known:
            if other.status == "pending" or node not in other.nodes:
                continue
            is_same = kind == other.kind_at(node)
            if self._is_open(other):
                # While the cause shows too, attribution can tell errors and latency apart.
                if (is_same and other.node not in causes) or (
                    kind in LOSS_KINDS and other.kind_at(node) in (*LOSS_KINDS, None)
                ):
                    return True
            elif other.is_new_normal:
                is_old = hypothesis.onset <= (other.closed_at or 0)
                if (is_old and kind in LOSS_KINDS) or (
                    is_same and kind not in ("silent", "telemetry")
                ):
                    return True
            elif other.closed_at == tick:  # its time is masked from the next tick on
                return True
            elif kind == "lagging" and _is_aftermath(other, hypothesis.onset, tick):
                other.disturbed_until = tick
                return True
        return False

    def _update(self, incident: Incident, hypothesis: Hypothesis, anomalies: Anomalies) -> None:
        """Let a confirmed incident absorb new symptoms, and further faults of its own node."""
        if self._tick - incident.faulty_until > 2 * STEP:
            return
        if hypothesis.kind == incident.kind:
            if self._tick - incident.started_at <= _WINDOW:  # its numbers still gain precision
                incident.evidence, callers = hypothesis.evidence, anomalies.upstream[incident.node]
                tables, onset = self._slices.tables, incident.started_at
                incident.deploys = deploys_near(tables, incident.node, callers, onset)
        elif _is_worse(hypothesis.kind, incident.kind) and (
            added := signals.signals_of(hypothesis, anomalies, self._slices.index, self._tick)
        ):
            incident.kind = hypothesis.kind
            incident.signals = (incident.signals + added)[-_MAX_SIGNALS:]
            lines = [*hypothesis.evidence[:2], *incident.evidence]
            incident.evidence = list(dict.fromkeys(lines))[:MAX_EVIDENCE]
        self._absorb(incident, hypothesis, anomalies.window)

    def _absorb(self, incident: Incident, hypothesis: Hypothesis, window: SlicedWindow) -> None:
        incident.score = max(incident.score, hypothesis.score)
        incident.explains = sorted({*incident.explains, *hypothesis.explains})
        for node, kind in hypothesis.symptoms.items():
            if _is_worse(kind, incident.symptoms.get(node, "waiting")):
                incident.symptoms[node] = kind
        incident.baseline = baseline.extended(incident, window, self._slices.index)

    def _watch(self, pending: Incident | None, found: Hypothesis, anomalies: Anomalies) -> None:
        """Open or refresh a pending incident, and confirm it if it has lasted."""
        tick = self._tick
        if pending and (tick - pending.faulty_until > 2 * STEP or pending.seen_at == tick):
            pending.seen_at = tick  # it is recovering, which would only dilute its description
            return self._decide(pending)
        watched = signals.signals_of(found, anomalies, self._slices.index, tick)
        if not watched or (not pending and sum(map(self._is_open, self._known)) >= MAX_OPEN):
            return None
        if pending:
            self._remove(pending)
        opened_at = pending.opened_at if pending else tick
        incident = Incident(
            id="pending-" + _digest(found.node, opened_at),
            node=found.node,
            kind=found.kind,
            started_at=min(signal.since for signal in watched),
            evidence=found.evidence,
            opened_at=opened_at,
            seen_at=tick,
            step=self._slices.step_at(found.onset),
            signals=watched,
        )
        self._absorb(incident, found, anomalies.window)
        self.incidents[incident.id] = incident
        self._known.append(incident)
        return self._decide(incident, anomalies.upstream[found.node])

    # Confirmation

    def _decide(self, incident: Incident, callers: Sequence[str] | None = None) -> None:
        tick, extent = self._tick, self._extent(incident)
        incident.faulty_until = extent.end
        convincing = [
            (signal, observed)
            for signal, observed in zip(incident.signals, extent.during, strict=True)
            if signals.evidence_of_fault(signal, *observed) >= _NATS_TO_CONFIRM
        ]
        if callers is not None:
            tables, onset = self._slices.tables, incident.started_at
            incident.deploys = deploys_near(tables, incident.node, callers, onset)
        others = [each for each in self._known if each is not incident]
        # Attribution may waver on a node that already has symptoms, so look for longer.
        is_symptomatic = any(
            self._is_open(each) and each.status == "confirmed" and incident.node in each.explains
            for each in others
        )
        if not convincing or (is_symptomatic and tick - incident.opened_at < TICK):
            return
        own = [each for each in others if each.node == incident.node]
        briefs = [
            each.started_at
            for each in own
            if (each.status, each.kind) == ("brief", incident.kind)
            and 0 < incident.started_at - each.started_at < _FLAPPING
        ]
        if len(briefs) >= 2 and incident.kind != "slow" and not _is_undemanded(incident):
            incident.started_at = min(briefs)
        if not _has_lasted(incident, extent):
            return
        incident.decided_at = tick
        has_failed = any(each.status == "confirmed" for each in own)
        if _is_changed_call_pattern(incident) or all(
            is_routine(signal, observed, self._slices, has_failed)
            for signal, observed in convincing
        ):
            incident.status, incident.closed_at, incident.ended_at = "routine", tick, tick
        else:
            self._confirm(incident, own)

    def _confirm(self, incident: Incident, earlier: list[Incident]) -> None:
        self._remove(incident)
        for before in earlier:
            gap = incident.started_at - (before.ended_at or 0)
            if before.status == "confirmed" and not before.close_reason and gap <= _SAME_INCIDENT:
                before.ended_at = before.closed_at = None
                before.signals = (before.signals + incident.signals)[-_MAX_SIGNALS:]
                before.faulty_until = incident.faulty_until
                return
        incident = self._with_lasting_id(replace(incident, status="confirmed"))
        for other in list(self._known):
            is_its_symptom = (
                other.status == "confirmed"
                and not other.close_reason
                and other.node in incident.explains
                and incident.kind != "telemetry"
                and abs(other.started_at - incident.started_at) <= _SAME_ONSET
            )
            if is_its_symptom and self._is_open(other):
                self._withdraw(other)
                other.merged_into = incident.id
        self.incidents[incident.id] = incident
        self._known.append(incident)

    def _with_lasting_id(self, incident: Incident) -> Incident:
        """Take over the id of the same incident from an earlier evaluation, so its links hold."""
        known = {each.id for each in self._known}
        for old in self.incidents.values():
            is_free = old.id not in known and old.status in ("confirmed", "withdrawn")
            until = (old.decided_at if old.status == "withdrawn" else old.ended_at) or old.seen_at
            if (
                is_free
                and old.node == incident.node
                and old.started_at - _FLAPPING <= incident.started_at <= until
            ):
                if old.status == "confirmed":
                    incident.ended_at, incident.closed_at = old.ended_at, old.closed_at
                    incident.closed_by, incident.close_reason = old.closed_by, old.close_reason
                    incident.disturbed_until = old.disturbed_until
                return replace(incident, id=old.id)
        key = _digest(incident.node, incident.started_at)
        return replace(incident, id=_digest(key, self._tick) if key in self.incidents else key)


def _has_lasted(incident: Incident, extent: _Extent) -> bool:
    needed = _MIN_UNDEMANDED_SILENCE if _is_undemanded(incident) else _MIN_DURATION
    if incident.deploys:
        needed = max(needed, _MIN_WARM_UP if incident.kind == "slow" else _MIN_AFTER_DEPLOY)
    lasted = extent.end - incident.started_at
    # Silence fills whole steps. Other faults may take only a moment of a wide first or last step.
    least = [lasted - 2 * (incident.step - STEP)]
    for signal, (amount, exposure) in zip(incident.signals, extent.during, strict=True):
        if signal.test == "silence":
            least.append(lasted)
        elif signal.test == "errors" and exposure:
            least.append(int(lasted * amount / exposure))
    return max(least) >= needed


def _is_undemanded(incident: Incident) -> bool:
    return all(signal.test == "silence" and not signal.demand for signal in incident.signals)


def _was_only_less_traffic(incident: Incident, extent: _Extent) -> bool:
    """Whether the silence is an ordinary gap at the much lower rate that followed it."""
    (calls, seconds), signal = extent.after[0], incident.signals[0]
    if not _is_undemanded(incident) or not seconds:
        return False
    expected = calls / seconds * (extent.end - incident.started_at) / SECOND / signal.variance
    return calls / seconds < signal.usual / 3 and expected < _NATS_TO_CONFIRM


def _is_changed_call_pattern(incident: Incident) -> bool:
    """Whether a new version just makes fewer calls, as with a new cache. Messages that are no
    longer sent remain a fault."""
    has_queue = any(kind_of(node) == "queue" for node in incident.explains)
    return incident.kind == "dropping" and bool(incident.deploys) and not has_queue


def _is_aftermath(incident: Incident, onset: int, tick: int) -> bool:
    """Whether a consumer's lag is the backlog that a closed incident left."""
    ended_at = incident.ended_at or tick
    allowed = max(_MIN_AFTERMATH, ended_at - incident.started_at)
    return onset <= incident.disturbed_until + _SAME_ONSET and tick - ended_at <= allowed


def _is_worse(kind: str, other: str) -> bool:
    order: Sequence[str] = PRECEDENCE
    return order.index(kind) < order.index(other)


def _digest(name: str, time: int) -> str:
    return hashlib.sha256(f"{name} {time}".encode()).hexdigest()[:12]
