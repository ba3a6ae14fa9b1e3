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
_VERDICT, _COUNTED = map(RunRow.__struct_fields__.index, ("verdict", "counted"))


def encode(value: object) -> str:
    return _encode(value).decode()


@lru_cache(1024)  # most runs are counted alike
def encode_counted(counted: frozenset[Counted]) -> str:
    return encode(counted)


def decode_run(row: Sequence[Any]) -> RunRow:
    """Takes a row of `RUN_COLUMNS`, which are in the order of the fields. Reading its columns by
    name would take as long as the rest."""
    run = RunRow(*row)
    run.verdict, run.counted = _decode_verdict(row[_VERDICT]), _decode_counted(row[_COUNTED])
    run.backdated = bool(run.backdated)
    return run
