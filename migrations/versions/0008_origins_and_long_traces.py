"""Watermarks and branches' sources, a series for each set of labels, and long traces.

Facts, verdicts and observations also gain fields and values that revision 0007 cannot read. Each
new field has a default, so none of those changes.
"""

import time

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _for_runs()
    _for_services()
    _for_traces()


def _partial_index(name: str, table: str, *columns: str) -> None:
    is_set = sa.text(f"{columns[-1]} IS NOT NULL")
    op.create_index(name, table, list(columns), sqlite_where=is_set, postgresql_where=is_set)


def _times(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in names]


def _keys(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, _KEY, primary_key=True) for name in names]


def _for_runs() -> None:
    op.add_column("runs", sa.Column("series", sa.Text))
    op.add_column("runs", sa.Column("backdated", sa.Integer))
    _partial_index("runs_backdated", "runs", "created_at", "backdated")
    op.add_column("workflows", sa.Column("name", _KEY))
    # Runs with no manifest no longer count as open. Judging them again takes them off the count.
    review = "UPDATE runs SET due_at = :now WHERE workflow IS NULL AND open_facts > 0"
    op.execute(sa.text(review).bindparams(sa.bindparam("now", time.time_ns(), sa.BigInteger)))


def _for_services() -> None:
    op.execute("DELETE FROM marks WHERE name LIKE 'backlog %'")
    op.create_table(
        "watermarks",
        *_keys("service", "environment"),
        *_times("reached", "heard_at", "lag", "earlier_lag"),
    )
    op.create_table(
        "sources",
        *_keys("workflow", "branch", "service", "environment"),
        *_times("first_seen_at", "seen_at"),
        sa.Column("ratio", sa.Double),
        *_times("delay", "delayed_at"),
    )


def _for_traces() -> None:
    op.create_table(
        "lone_spans",
        sa.Column("trace", sa.BigInteger, primary_key=True),
        *_keys("label"),
        sa.Column("service", _KEY, nullable=False),
        *_times("start"),
    )
    op.create_index("lone_spans_by_label", "lone_spans", ["label", "service", "start"])

    op.add_column("traces", sa.Column("pruned_at", sa.BigInteger))
    op.add_column("segments", sa.Column("ended_at", sa.BigInteger))
    _partial_index("segments_by_end", "segments", "trace", "ended_at")
    op.create_table(
        "trace_spans",
        *(
            sa.Column(key, sa.BigInteger, primary_key=True)
            for key in ("trace", "span_id", "position")
        ),
        *_times("parent_id"),
        sa.Column("policy", sa.Integer, nullable=False),
        *_times("stored_at"),
        *(sa.Column(name, sa.BigInteger) for name in ("due_at", "started_at", "ended_at")),
        sa.Column("observation", sa.LargeBinary),
    )
    op.create_index("trace_spans_by_parent", "trace_spans", ["trace", "parent_id"])
    _partial_index("trace_spans_by_end", "trace_spans", "trace", "ended_at", "started_at")
    _partial_index("trace_spans_due", "trace_spans", "trace", "due_at")
