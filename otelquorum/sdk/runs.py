"""`otelquorum.run()`, which turns its arguments into a validated manifest and a `Run`."""

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from otelquorum.quorum.manifest import Evidence, InvalidManifest, Mode, validate_manifest
from otelquorum.sdk.handle import Run

BranchSpec = str | Mapping[str, Any]


def run(
    workflow: str,
    branches: Iterable[BranchSpec] = (),
    *,
    timeout: str | float | timedelta | None = None,
    deadline: str | datetime | None = None,
    optional: Iterable[BranchSpec] = (),
    optional_quorum: int = 0,
    groups: Iterable[Mapping[str, Any]] = (),
    labels: Mapping[str, str] | None = None,
    mode: Mode = "alert",
    evidence: Evidence = "receipt",
    run_id: str | None = None,
    enforce: bool = False,
    conversation_id: str | None = None,
) -> Run:
    """A run that owes `branches`, and `optional_quorum` of the `optional` ones, within `timeout`
    or by `deadline`. A branch is its id, or a mapping with the keys of a manifest's branch.

    With `enforce`, leaving the run while it is not covered raises QuorumNotMet.
    """
    manifest = validate_manifest(
        {
            "workflow": workflow,
            "timeout": timeout,
            "deadline": deadline,
            "optional_quorum": optional_quorum,
            "groups": list(groups),
            "labels": dict(labels or {}),
            "mode": mode,
            "branches": [
                *_expand(branches, evidence=evidence),
                *_expand(optional, required=False, evidence=evidence),
            ],
        }
    )
    return Run(str(uuid.uuid4()) if run_id is None else run_id, manifest, enforce, conversation_id)


def _expand(branches: Iterable[BranchSpec], **defaults: object) -> list[dict[str, Any]]:
    if isinstance(branches, str | Mapping):
        raise InvalidManifest("branches: must be a list, even of one branch")
    return [defaults | (dict(b) if isinstance(b, Mapping) else {"id": b}) for b in branches]
