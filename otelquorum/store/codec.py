"""Encodes facts and verdicts as JSON text, so that they are readable in `sqlite3` and `psql`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from otelquorum.quorum.facts import Fact
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.rows import Counted, RunRow
from otelquorum.store.schema import runs

_encode = msgspec.json.Encoder().encode
_decode_verdict = msgspec.json.Decoder(Verdict).decode
_decode_counted = lru_cache(1024)(msgspec.json.Decoder(frozenset[Counted]).decode)
decode_facts = msgspec.json.Decoder(list[Fact]).decode
TRACE_PREFIX = 12  # hex digits of a trace id that the search index holds
TRACES_INDEXED = 100
# The columns of a RunRow. The others only repeat its verdict, for searches.
_FOR_SEARCHES = ("workflow", "state", "unacknowledged", "traces", "facets")
RUN_COLUMNS = [c for c in runs.c if c.name not in _FOR_SEARCHES]


def encode(value: object) -> str:
    return _encode(value).decode()


@lru_cache(1024)  # most runs are counted alike
def encode_counted(counted: frozenset[Counted]) -> str:
    return encode(counted)


def decode_run(row: Sequence[Any]) -> RunRow:
    """Takes a row of `RUN_COLUMNS`. Reading its columns by name would take as long as the rest."""
    key, run_id, created_at, verdict, settled, since, due_at, changes, counted, *others = row
    service, open_facts, is_overflow, kept_from, notified_state, series, backdated = others
    return RunRow(
        id=key,
        run_id=run_id,
        created_at=created_at,
        verdict=_decode_verdict(verdict),
        settled=settled,
        settling_since=since,
        due_at=due_at,
        changes=changes,
        counted=_decode_counted(counted),
        service=service,
        open_facts=open_facts,
        is_overflow=is_overflow,
        kept_from=kept_from,
        notified_state=notified_state,
        series=series,
        backdated=bool(backdated),
    )
