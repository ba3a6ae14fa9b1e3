"""Facts and verdicts are stored as JSON text, which `sqlite3` and `psql` show as it is."""

from collections.abc import Sequence
from typing import Any

import msgspec

from otelquorum.quorum.facts import Fact
from otelquorum.quorum.verdict import Verdict
from otelquorum.store.rows import Counted, RunRow

_encode = msgspec.json.Encoder().encode
_decode_verdict = msgspec.json.Decoder(Verdict).decode
_decode_counted = msgspec.json.Decoder(frozenset[Counted]).decode
decode_facts = msgspec.json.Decoder(list[Fact]).decode
TRACE_PREFIX, TRACES_INDEXED = 12, 100


def encode(value: object) -> str:
    return _encode(value).decode()


def decode_run(columns: Sequence[Any]) -> RunRow:
    key, run_id, created_at, verdict, settled, standing_since, due_at, changes, *rest = columns
    counted, service, open_facts, is_folded, kept_from, announced, series, backdated = rest
    return RunRow(
        id=key,
        run_id=run_id,
        created_at=created_at,
        verdict=_decode_verdict(verdict),
        settled=bool(settled),
        standing_since=standing_since,
        due_at=due_at,
        changes=changes,
        counted=_decode_counted(counted),
        service=service,
        open_facts=open_facts,
        is_folded=bool(is_folded),
        kept_from=kept_from,
        announced=announced,
        series=series,
        backdated=bool(backdated),
    )
