"""A discovered workflow's recent runs, from which everything else about it is computed."""

from collections import Counter
from collections.abc import Collection, Iterable

import msgspec

from otelquorum.discovery.profile import Profile, Suspicion
from otelquorum.discovery.segments import TOLERANCE, FoundSegment
from otelquorum.discovery.shape import Shape, shape_of
from otelquorum.policy.core.stitch import chains_of

MAX_RUNS = 1000
MAX_SUSPECTS_LISTED = 20

_MAX_STEPS_IN_SHAPES = 10_000  # so that runs which all differ take bounded space too
_MAX_RESUMABLE = 100
_MAX_POSSIBLE_RESUMES = 20
_MAX_SERVICES = 10


class Run(msgspec.Struct, array_like=True, gc=False):
    """One run in a history. This class is a stored format."""

    key: bytes  # the trace id and parent span id of its last segment
    started_at: int
    duration: int
    shape: int  # an index into `History.shapes`

    @property
    def trace_id(self) -> str:
        return self.key[:16].hex()


class Suspect(msgspec.Struct, array_like=True):
    """A run that looks unfinished. This class is a stored format."""

    trace_id: str
    started_at: int
    suspicions: list[Suspicion]


def key_of(found: FoundSegment) -> bytes:
    return bytes.fromhex(found.segment.trace_id) + found.segment.span_ids[0]


class History(msgspec.Struct):
    """The latest runs of one workflow, and totals of the older ones. It is a stored format."""

    runs: list[Run] = msgspec.field(default_factory=list)  # in the order of arrival
    shapes: list[Shape] = msgspec.field(default_factory=list)
    # Segments that a later one may continue, and those that continued them.
    resumable: list[FoundSegment] = msgspec.field(default_factory=list)
    services: list[str] = msgspec.field(default_factory=list)
    is_agent: bool = False
    older_runs: int = 0
    older_suspects: int = 0
    older_kinds: dict[str, int] = msgspec.field(default_factory=dict)
    older_examples: list[Suspect] = msgspec.field(default_factory=list)

    def update(self, found: list[FoundSegment], counted: Collection[bytes] = ()) -> None:
        """Adds segments. `counted` holds the keys that their traces gave before: each is replaced,
        or withdrawn if later spans showed that it was no run."""
        runs = {run.key: run for run in self.runs}
        keys = {key_of(each) for each in found}
        held = {key_of(each) for each in self.resumable}
        too_old = {key for key in counted if key not in runs and key not in held}
        for key in set(counted) - keys:
            runs.pop(key, None)
        replaced = keys.union(counted)
        self.resumable = [each for each in self.resumable if key_of(each) not in replaced]

        indexes = {shape: index for index, shape in enumerate(self.shapes)}
        for chain in self._chains([each for each in found if key_of(each) not in too_old]):
            for earlier in chain[:-1]:
                runs.pop(key_of(earlier), None)
            key, index = key_of(chain[-1]), indexes.setdefault(shape_of(chain), len(indexes))
            duration = sum(each.segment.end - each.segment.start for each in chain)
            runs[key] = Run(key, chain[0].segment.start, duration, index)
        self.runs, self.shapes = [*runs.values()], [*indexes]
        self.is_agent = self.is_agent or any(each.is_agent for each in found)
        services = {*self.services, *(each.segment.service for each in found)} - {""}
        self.services = sorted(services)[:_MAX_SERVICES]

    def trim(self) -> None:
        """Moves the oldest runs into the totals once there are too many. It keeps the latest runs
        whatever their shape, because keeping the most common shapes would invent regularity."""
        kept, weight, indexes = 0, 0, dict[int, int]()
        for run in reversed(self.runs[-MAX_RUNS:]):
            if run.shape not in indexes:
                if (weight := weight + len(self.shapes[run.shape].steps)) > _MAX_STEPS_IN_SHAPES:
                    break
                indexes[run.shape] = len(indexes)
            kept += 1
        if dropped := self.runs[: len(self.runs) - kept]:
            suspects = self.suspects(self.profile(), dropped)
            self.older_runs += len(dropped)
            self.older_suspects += len(suspects)
            self.older_kinds = dict(self.count_kinds(suspects))
            self.older_examples = (self.older_examples + suspects)[-MAX_SUSPECTS_LISTED:]
        self.runs = self.runs[len(dropped) :]
        self.shapes = [self.shapes[index] for index in indexes]
        for run in self.runs:
            run.shape = indexes[run.shape]
        self._trim_resumable()

    def _trim_resumable(self) -> None:
        """Most segments end well and resume nothing, and must not push out those that paused."""
        segments = [each.segment for each in self.resumable]
        needed = {s.thread for s in segments if s.ending != "success" or s.opening != "unknown"}
        spare = [each for each in self.resumable if each.segment.thread not in needed]
        kept = [each for each in self.resumable if each.segment.thread in needed]
        self.resumable = kept[-_MAX_RESUMABLE:] + spare[-_MAX_POSSIBLE_RESUMES:]

    @property
    def total(self) -> int:
        return self.older_runs + len(self.runs)

    def profile(self) -> Profile:
        counts = Counter(run.shape for run in self.runs)
        return Profile({self.shapes[index]: count for index, count in counts.items()})

    def suspects(self, profile: Profile, runs: Iterable[Run]) -> list[Suspect]:
        by_shape = [profile.suspicions(shape) for shape in self.shapes]
        return [
            Suspect(r.trace_id, r.started_at, by_shape[r.shape]) for r in runs if by_shape[r.shape]
        ]

    def count_kinds(self, recent: list[Suspect]) -> Counter[str]:
        """Counts the older suspects and these by kind. One run may be of several kinds."""
        kinds = Counter(self.older_kinds)
        for suspect in recent:
            kinds.update({each.kind for each in suspect.suspicions})
        return kinds

    def _chains(self, found: list[FoundSegment]) -> list[list[FoundSegment]]:
        """Joins new segments to those that they resume, and keeps those that may be resumed."""
        threads = {each.segment.thread for each in found}
        parts = found + [each for each in self.resumable if each.segment.thread in threads]
        self.resumable = [each for each in self.resumable if each.segment.thread not in threads]
        by_id = {id(each.segment): each for each in parts}
        chains = [
            [by_id[id(segment)] for segment in chain]
            for chain in chains_of([each.segment for each in parts], TOLERANCE)
        ]
        for chain in chains:
            first = chain[0].segment
            # Traces are analysed in any order, so the segment that it resumes may yet come.
            may_resume = first.opening != "begins"
            if first.thread and (len(chain) > 1 or first.ending != "success" or may_resume):
                self.resumable += chain
        listed, new = {run.key for run in self.runs}, set(map(key_of, found))
        return [c for c in chains if any(key_of(s) in new or key_of(s) in listed for s in c)]
