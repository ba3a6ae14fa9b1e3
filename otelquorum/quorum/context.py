"""A run's context: the service, environment, version and models that it ran with."""

from collections.abc import Iterator
from typing import Literal, get_args

import msgspec

from otelquorum.quorum.facts import Freeze, Origin
from otelquorum.quorum.run_facts import RunFacts

MAX_VALUES = 20  # of a run's models, and of its error types

# What runs can be grouped by.
Dimension = Literal["version", "model", "service", "environment"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)


class RunContext(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a run ran, and how its branches failed. It is stored in the verdict."""

    service: str | None = None
    environment: str | None = None
    version: str | None = None
    models: tuple[str, ...] = ()
    conversation_id: str | None = None  # only where it was kept by choice
    error_types: tuple[str, ...] = ()  # of its failed receipts, even those that were retried

    def values(self) -> Iterator[tuple[Dimension, str]]:
        """Yields each dimension that has a value. A run may have several models."""
        if self.version:
            yield "version", self.version
        yield from (("model", model) for model in self.models)
        if self.service:
            yield "service", self.service
        if self.environment:
            yield "environment", self.environment

    def view(self) -> dict[str, str | list[str] | None]:
        """Returns the `context` object of the API and of notifications."""
        return {
            "service": self.service,
            "environment": self.environment,
            "version": self.version,
            "models": list(self.models),
            **({"conversation_id": self.conversation_id} if self.conversation_id else {}),
        }


NO_CONTEXT = RunContext()


def context_of(run: RunFacts) -> RunContext:
    """Returns the parent's context. If several versions worked on the run, the first one counts."""
    origin = run.origin or Origin()
    versions, conversation_ids, error_types = [], [], set()
    for fact in run.freezes + run.claims:
        if fact.service_version:
            versions.append((fact.at, fact.service_version))
        if type(fact) is Freeze and fact.conversation_id:
            conversation_ids.append(fact.conversation_id)
    for receipt in run.receipts:
        if receipt.error_type:
            error_types.add(receipt.error_type)
    return RunContext(
        origin.service or None,
        origin.environment or None,
        min(versions)[1] if versions else None,
        tuple(sorted(run.models)[:MAX_VALUES]),
        min(conversation_ids) if conversation_ids else None,
        tuple(sorted(error_types)[:MAX_VALUES]) if error_types else (),
    )
