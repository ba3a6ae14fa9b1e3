"""What makes a manifest impossible to meet. Each error begins with the path of the key at fault."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from otelquorum.quorum.fields import KeyProblem, nearest

if TYPE_CHECKING:
    from otelquorum.quorum.manifest import Manifest

MAX_MENTIONS = 200_000


def check(manifest: "Manifest") -> None:
    if (manifest.timeout is None) == (manifest.deadline is None):
        raise ValueError("give exactly one of timeout and deadline")
    if manifest.timeout == 0:
        raise ValueError("timeout must be more than 0")
    if not manifest.branches:
        raise ValueError("branches is empty, so nothing is owed")
    if len(manifest.branch_ids) < len(manifest.branches):
        [(repeated, _)] = Counter(branch.id for branch in manifest.branches).most_common(1)
        raise ValueError(f"the branch id {repeated!r} is repeated")
    optional = sum(branch.is_optional for branch in manifest.branches)
    if manifest.optional_quorum > optional:
        raise ValueError(
            f"optional_quorum is {manifest.optional_quorum}, "
            f"but only {optional} of the branches are optional"
        )
    if optional == len(manifest.branches) and not manifest.optional_quorum and not manifest.groups:
        raise ValueError("no branch is required and optional_quorum is 0, so nothing is owed")
    mentions = sum(len(b.before) + len(b.after) + len(b.required_if) for b in manifest.branches)
    if mentions + sum(len(group.of) for group in manifest.groups) > MAX_MENTIONS:
        keys = "before, after, required_if and groups"
        raise ValueError(f"{keys} hold over {MAX_MENTIONS:,} names in all")
    _check_conditions(manifest)
    _check_order(manifest, "before")
    _check_order(manifest, "after")
    _check_groups(manifest)


def _check_known(manifest: "Manifest", path: str, names: tuple[str, ...]) -> None:
    for name in names:
        if name not in manifest.branch_ids:
            hint = nearest(name, manifest.branch_ids)
            raise KeyProblem(path, f"there is no branch {name!r}; the nearest is {hint!r}")


def _check_conditions(manifest: "Manifest") -> None:
    for index, branch in enumerate(manifest.branches):
        if branch.required_if:
            _check_known(manifest, f"branches[{index}].required_if", branch.required_if)
            if branch.id in branch.required_if:
                raise KeyProblem(f"branches[{index}].required_if", "it names its own branch")


def _check_order(manifest: "Manifest", key: str) -> None:
    named: dict[str, tuple[str, ...]] = {}
    for index, branch in enumerate(manifest.branches):
        if others := getattr(branch, key):
            _check_known(manifest, f"branches[{index}].{key}", others)
            named[branch.id] = others
    try:
        TopologicalSorter(named).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        index = [branch.id for branch in manifest.branches].index(cycle[0])
        shown = f" {key} ".join(map(repr, cycle[:6])) + " ..." * (len(cycle) > 6)
        raise KeyProblem(f"branches[{index}].{key}", f"it makes a cycle: {shown}") from None


def _check_groups(manifest: "Manifest") -> None:
    for index, group in enumerate(manifest.groups):
        _check_known(manifest, f"groups[{index}].of", group.of)
        if group.at_least > len(group.of):
            problem = f"it is {group.at_least}, but the group has only {len(group.of)} branches"
            raise KeyProblem(f"groups[{index}].at_least", problem)
