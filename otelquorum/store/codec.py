"""Encodes facts and verdicts as JSON text, so that they are readable in `sqlite3` and `psql`."""

from typing import Any

import msgspec
from sqlalchemy import Row

from otelquorum.quorum.facts import Fact
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.rows import Counted, RunRow
from otelquorum.store.schema import runs

_encode = msgspec.json.Encoder().encode
_decode_verdict = msgspec.json.Decoder(Verdict).decode
_decode_counted = msgspec.json.Decoder(frozenset[Counted]).decode
decode_facts = msgspec.json.Decoder(list[Fact]).decode
TRACE_PREFIX = 12  # hex digits of a trace id that the search index holds
TRACES_INDEXED = 100
# The columns of a RunRow. The others only repeat its verdict, for searches.
_FOR_SEARCHES = ("workflow", "state", "unacknowledged", "traces", "facets")
RUN_COLUMNS = [c for c in runs.c if c.name not in _FOR_SEARCHES]


def encode(value: object) -> str:
    return _encode(value).decode()


def decode_run(row: Row[Any]) -> RunRow:
    return RunRow(
        id=row.id,
        run_id=row.run_id,
        created_at=row.created_at,
        verdict=_decode_verdict(row.verdict),
        settled=row.settled,
        settling_since=row.standing_since,
        due_at=row.due_at,
        changes=row.changes,
        counted=_decode_counted(row.counted),
        service=row.service,
        open_facts=row.open_facts,
        is_overflow=row.is_folded,
        kept_from=row.kept_from,
        notified_state=row.announced,
        series=row.series,
        backdated=bool(row.backdated),
    )
