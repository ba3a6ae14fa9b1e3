"""Sets otelquorum's attributes on the application's spans. The tracer's limits may drop or truncate
them, so a full copy is kept while the span lives, and `instrument()` sends that."""

import weakref
from collections.abc import Mapping

from opentelemetry.trace import Span

_by_span: dict[int, dict[str, str | bool]] = {}


def set_own_attributes(span: Span, attributes: Mapping[str, str | bool]) -> None:
    if not span.is_recording():
        return
    span_id = span.get_span_context().span_id
    if span_id not in _by_span:
        weakref.finalize(span, _by_span.pop, span_id, None).atexit = False
    _by_span[span_id] = own_attributes(span_id) | dict(attributes)
    span.set_attributes(attributes)


def own_attributes(span_id: int) -> dict[str, str | bool]:
    return _by_span.get(span_id, {})
