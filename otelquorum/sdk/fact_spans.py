"""Converts facts to OpenTelemetry spans.

The spans are built outside the application's tracer, so that its sampler, attribute limits and
queue can neither drop nor truncate them.
"""

import json
import secrets
from functools import cache
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from otelquorum.common import semconv as keys
from otelquorum.common.models import item_name
from otelquorum.quorum.facts import (
    Claim,
    DataLoss,
    Decline,
    Expansion,
    Freeze,
    Origin,
    Pause,
    Resume,
    Stated,
)

_SCOPE = InstrumentationScope("otelquorum")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class PendingFact(NamedTuple):
    """A fact that waits in the outbox, with what is needed to make its span."""

    run_id: str
    fact: Stated
    trace_id: int
    parent: SpanContext | None  # the application's span for the same work, if it traces
    resource: Resource | None = None  # another process's, for a fact from the spool

    @property
    def group(self) -> str:
        return self.run_id

    @property
    def may_complete(self) -> bool:
        return isinstance(self.fact, Claim) and self.fact.status == "success"

    def to_span(self) -> ReadableSpan:
        return _to_span(self)


def new_id(bits: int) -> int:
    """Returns a random id. It avoids `random`, which would repeat ids in a seeded program and
    disturb that program's sequence."""
    return secrets.randbits(bits) or 1


def _to_span(pending: PendingFact) -> ReadableSpan:
    fact = pending.fact
    attributes: dict[str, str | int | bool | None] = {keys.RUN_ID: pending.run_id}
    started_at, failed = fact.at, False
    if isinstance(fact, Freeze):
        attributes |= {keys.MANIFEST: fact.manifest, keys.CONVERSATION_ID: fact.conversation_id}
    elif isinstance(fact, Claim):
        attributes[keys.PARENT] = True
        failed = fact.status == "error"
    elif isinstance(fact, Pause | Resume):
        attributes[keys.PARENT] = keys.PAUSED if isinstance(fact, Pause) else keys.RESUMED
    elif isinstance(fact, Expansion):
        attributes |= {keys.BRANCH_ID: fact.branch_id, keys.ITEMS: json.dumps(fact.items)}
    elif isinstance(fact, Decline):
        attributes |= {keys.BRANCH_ID: fact.branch_id, keys.DECLINED_BY: fact.by}
    elif isinstance(fact, DataLoss):
        attributes |= {keys.DOUBT: fact.branch_id, keys.ITEM: fact.item}
        attributes[keys.DOUBT_WITHDRAWN] = fact.withdrawn
    else:
        started_at, failed = fact.started_at, fact.status == "failed"
        attributes |= {
            keys.BRANCH_ID: fact.branch_id,
            keys.ITEM: fact.item,
            keys.ATTEMPT: fact.attempt,
            keys.DIGEST: fact.digest,
            keys.VERIFIED: fact.verified,
            keys.VERIFIER: fact.verifier,
            keys.ERROR_TYPE: fact.error_type if failed else None,
        }
    return ReadableSpan(
        name=f"otelquorum.{type(fact).__name__.lower()}",
        context=SpanContext(pending.trace_id, new_id(64), is_remote=False, trace_flags=_SAMPLED),
        parent=pending.parent,
        resource=pending.resource or own_resource(),
        attributes={key: value for key, value in attributes.items() if value is not None},
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=started_at,
        end_time=fact.at,
        instrumentation_scope=_SCOPE,
    )


def own_origin() -> Origin:
    return origin_of(own_resource())


def origin_of(resource: Resource) -> Origin:
    """Returns the service and environment that the daemon will read from this resource."""
    attributes = resource.attributes
    environment = next(filter(None, map(attributes.get, keys.ENVIRONMENT_KEYS)), "")
    service = item_name(str(attributes.get("service.name") or "unknown_service"))
    return Origin(service, item_name(str(environment)) if environment else "")


def own_resource() -> Resource:
    return getattr(trace.get_tracer_provider(), "resource", None) or _default_resource()


@cache
def _default_resource() -> Resource:
    # Resource.create() runs detectors on threads, which cannot start while the program exits.
    return Resource({"service.name": "unknown_service"}).merge(OTELResourceDetector().detect())
