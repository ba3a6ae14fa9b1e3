"""Our attributes on the application's spans. Its limits may drop or cut them, so a whole copy is
kept for as long as the span is, and `instrument()` sends that."""

import weakref
from collections.abc import Mapping

from opentelemetry.trace import Span

_whole: dict[int, dict[str, str | bool]] = {}


def stamp(span: Span, attributes: Mapping[str, str | bool]) -> None:
    if not span.is_recording():
        return
    span_id = span.get_span_context().span_id
    if span_id not in _whole:
        weakref.finalize(span, _whole.pop, span_id, None).atexit = False
    _whole[span_id] = stamps_on(span_id) | dict(attributes)
    span.set_attributes(attributes)


def stamps_on(span_id: int) -> dict[str, str | bool]:
    return _whole.get(span_id, {})
