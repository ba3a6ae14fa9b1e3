"""Reads the explicit facts in a span's `otelquorum.*` attributes."""

from typing import Any

from otelquorum.common import semconv as keys
from otelquorum.common.models import MAX_ATTEMPT, MAX_TEXT
from otelquorum.common.times import EARLIEST, LATEST
from otelquorum.otlp.request_body import MAX_REQUEST_BYTES
from otelquorum.otlp.spans import (
    BAD_STATUS,
    SPAN_ID_BYTES,
    STATUS_ERROR,
    TRACE_ID_BYTES,
    Span,
    bad_time,
    has_failed,
    is_sampled,
    start_of,
)
from otelquorum.otlp.values import BadValue, Values
from otelquorum.quorum.facts import (
    MAX_ITEMS,
    BadFact,
    Claim,
    DataLoss,
    Decline,
    Expansion,
    Fact,
    Flaw,
    Freeze,
    Pause,
    Receipt,
    Resume,
)
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest

BAD_IDS = "its trace id must have 16 bytes and its span id 8 (in JSON: 32 and 16 hex digits)"

_PAUSE_OR_RESUME: dict[str, type[Pause | Resume]] = {keys.PAUSED: Pause, keys.RESUMED: Resume}


class FactSpan:
    """Parses one span that has a manifest, branch, doubt or parent attribute."""

    def __init__(self, span: Span, values: Values, resource: Values, received_at: int) -> None:
        self._span, self._values, self._received_at = span, values, received_at
        self._origin, self._version = resource.origin, resource.version
        trace_id = span.trace_id
        self._has_ids = len(trace_id) == TRACE_ID_BYTES and len(span.span_id) == SPAN_ID_BYTES
        self._trace_id = trace_id.hex() if self._has_ids and any(trace_id) else ""

    def facts(self) -> list[Fact]:
        """Returns the span's facts, with a BadFact for each that is invalid."""
        found = self._explicit_facts()
        if found and is_sampled(self._span):
            branch_id = found[0].branch_id if isinstance(found[0], Receipt) else None
            found.append(
                DataLoss(cause="sampled", branch_id=branch_id, **self._fields_at(found[0].at))
            )
        return found

    def _explicit_facts(self) -> list[Fact]:
        values = self._values
        found: list[Fact] = []
        if keys.MANIFEST in values.attributes:
            try:
                found.append(self._freeze())
            except (BadValue, InvalidManifest) as error:
                found.append(
                    self._bad_fact("manifest", error, None, getattr(error, "workflow", None))
                )
        if keys.OPEN in values.attributes:
            return found  # every other fact is stated by a span's end
        if keys.BRANCH_ID in values.attributes:
            branch_id = None
            try:
                branch_id = values.text(keys.BRANCH_ID)
                found.append(self._branch_fact(branch_id))
            except BadValue as error:
                found.append(self._bad_fact("receipt", error, branch_id))
        if keys.DOUBT in values.attributes:
            try:
                found.append(self._doubt())
            except BadValue as error:
                found.append(self._bad_fact("receipt", error))
        if keys.PARENT in values.attributes:
            try:
                if fact_type := _PAUSE_OR_RESUME.get(
                    (values.match_text(keys.PARENT) or "").lower()
                ):
                    found.append(fact_type(**self._fields_at_end()))
                elif values.flag(keys.PARENT):
                    found.append(self._claim())
            except BadValue as error:
                found.append(self._bad_fact("claim", error))
        return found

    def _freeze(self) -> Freeze:
        manifest = parse_manifest(self._values.text(keys.MANIFEST, MAX_REQUEST_BYTES))
        if not self._has_ids:
            raise InvalidManifest(BAD_IDS, manifest.workflow)
        if (start := start_of(self._span)) is None:
            raise InvalidManifest(bad_time("start"), manifest.workflow)
        resumes = self._values.flag(keys.RESUME)
        return Freeze(
            manifest=manifest.text,
            service_version=self._version,
            conversation_id=self._values.item(keys.CONVERSATION_ID),
            resumes=resumes,
            **self._fields_at(start),
        )

    def _branch_fact(self, branch_id: str) -> Expansion | Decline | Receipt:
        if keys.ITEMS in self._values.attributes:
            items = self._values.names(keys.ITEMS, MAX_ITEMS)
            return Expansion(branch_id=branch_id, items=items, **self._fields_at_end())
        if keys.DECLINED_BY in self._values.attributes:
            by = self._values.text(keys.DECLINED_BY, MAX_TEXT)
            return Decline(branch_id=branch_id, by=by, **self._fields_at_end())
        return self._receipt(branch_id)

    def _doubt(self) -> DataLoss:
        return DataLoss(
            cause="shared_task",
            branch_id=self._values.text(keys.DOUBT),
            item=self._values.item(keys.ITEM),
            withdrawn=self._values.flag(keys.DOUBT_WITHDRAWN),
            **self._fields_at_end(),
        )

    def _fields_at_end(self) -> dict[str, Any]:
        end, _ = self._ending()
        return self._fields_at(end)

    def _fields_at(self, at: int) -> dict[str, Any]:
        sent = {"trace_id": self._trace_id, "origin": self._origin}
        return {"at": at, "received_at": self._received_at, **sent}

    def _receipt(self, branch_id: str) -> Receipt:
        end, failed = self._ending()
        return Receipt(
            at=end,
            received_at=self._received_at,
            trace_id=self._trace_id,
            origin=self._origin,
            branch_id=branch_id,
            status="failed" if failed else "succeeded",
            started_at=min(start_of(self._span) or end, end),
            attempt=self._values.count(keys.ATTEMPT, MAX_ATTEMPT),
            digest=self._values.optional_text(keys.DIGEST, MAX_TEXT),
            verified=self._values.flag(keys.VERIFIED),
            verifier=self._values.optional_text(keys.VERIFIER, MAX_TEXT),
            item=self._values.item(keys.ITEM),
            error_type=self._values.error_type(self._span) if failed else None,
        )

    def _claim(self) -> Claim:
        end, failed = self._ending()
        return Claim(
            status="error" if failed else "success",
            service_version=self._version,
            **self._fields_at(end),
        )

    def _ending(self) -> tuple[int, bool]:
        """Returns the span's end time and whether it failed. The start never replaces a bad end:
        that would make unfinished or late work look done in time."""
        end, code = self._span.end_time_unix_nano, self._span.status.code
        if not self._has_ids:
            raise BadValue(BAD_IDS)
        if not EARLIEST <= end < LATEST:
            raise BadValue(bad_time("end"))
        if not 0 <= code <= STATUS_ERROR:
            raise BadValue(BAD_STATUS)
        return end, has_failed(self._span.status.code, self._values.attributes)

    def _bad_fact(
        self,
        about: Flaw,
        error: Exception,
        branch_id: str | None = None,
        workflow: str | None = None,
    ) -> BadFact:
        start = start_of(self._span)
        return BadFact(
            at=start or self._received_at,
            dated=start is not None,
            received_at=self._received_at,
            trace_id=self._trace_id,
            origin=self._origin,
            span_id=self._span.span_id.hex() if self._has_ids else "",
            about=about,
            problem=str(error),
            branch_id=branch_id,
            workflow=workflow,
        )
