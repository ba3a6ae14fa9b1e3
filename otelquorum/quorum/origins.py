"""Keeps apart the parents that share a run id, such as staging's and production's."""

from itertools import permutations

from otelquorum.quorum.facts import Claim, Fact, Freeze, Origin, Receipt, Sighting

_SPELLINGS = {"prod": "production", "prd": "production", "stage": "staging", "dev": "development"}


def environment_of(origin: Origin | None) -> str:
    """Returns the environment's name in its normalized spelling, or "" if the sender named none."""
    name = origin.environment.lower() if origin else ""
    return _SPELLINGS.get(name, name)


def environments_differ(one: Origin | None, other: Origin | None) -> bool:
    """Whether both origins name an environment, and the two differ."""
    return len({environment_of(one), environment_of(other)} - {""}) > 1


def split_by_parent(facts: list[Fact]) -> list[tuple[Origin | None, list[Fact]]]:
    """Groups a run's facts by the parent that they belong to. The origin is None if there is only
    one."""
    if _have_one_origin(facts):
        return [(None, facts)]
    parent_facts: list[Fact] = [f for f in facts if isinstance(f, Freeze) and f.origin]
    parent_facts = parent_facts or [f for f in facts if isinstance(f, Claim) and f.origin]
    first: dict[Origin, Fact] = {}
    for fact in sorted(parent_facts, key=lambda fact: (fact.at, fact.trace_id or "")):
        first.setdefault(fact.origin or Origin(), fact)
    if not first:
        return [(None, facts)]
    claims = [fact for fact in facts if isinstance(fact, Claim)]
    if any(_are_independent(one, other, claims) for one, other in permutations(first.values(), 2)):
        return [(each, _facts_for(each, set(first) - {each}, facts)) for each in sorted(first)]
    return [(None, _facts_for(max(first, key=environment_of), set(), facts))]


def _have_one_origin(facts: list[Fact]) -> bool:
    first = None
    for fact in facts:
        if first is None:
            first = fact.origin
        elif fact.origin is not first and fact.origin is not None and fact.origin != first:
            return False
    return True


def facts_for(origin: Origin | None, facts: list[Fact]) -> list[Fact]:
    """Returns the facts of the parent with this origin, or all if it is not one of several
    parents."""
    parts = dict(split_by_parent(facts))
    return parts.get(origin) or parts.get(None, facts)


def _are_independent(earlier: Fact, later: Fact, claims: list[Claim]) -> bool:
    """Whether two parents are independent. One that takes over from a failed or dead parent is
    not."""
    if environments_differ(earlier.origin, later.origin):
        return True
    if earlier.at > later.at or (earlier.trace_id and earlier.trace_id == later.trace_id):
        return False
    return isinstance(earlier, Freeze) and any(
        claim.origin == earlier.origin and (claim.status == "success" or claim.at > later.at)
        for claim in claims
    )


def _facts_for(parent: Origin, other_parents: set[Origin], facts: list[Fact]) -> list[Fact]:
    own = environment_of(parent)
    taken = {environment_of(parent_origin) for parent_origin in other_parents} - {own, ""}
    # A shared service may name another environment. Then its trace shows whom it worked for.
    traces = {fact.trace_id for fact in facts if fact.origin == parent and fact.trace_id}
    kept: list[Fact] = []
    for fact in facts:
        other = environment_of(fact.origin)
        if fact.origin in other_parents or other in taken:
            continue
        if not own or other in ("", own) or fact.trace_id in traces:
            kept.append(fact)
        elif isinstance(fact, Receipt):
            kept.append(
                Sighting(
                    at=fact.at,
                    received_at=fact.received_at,
                    branch_id=fact.branch_id,
                    how="other_environment",
                    where=other,
                )
            )
    return kept
