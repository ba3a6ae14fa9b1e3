"""Discovery's pending traces and discovered workflows."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "discovery_traces",
        sa.Column("trace_id", key, primary_key=True),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("active_at", sa.BigInteger),
        sa.Column("spans", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_index("discovery_traces_by_expiry", "discovery_traces", ["expires_at", "spans"])
    op.create_table(
        "discovered_workflows",
        sa.Column("name", key, primary_key=True),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("runs", sa.BigInteger, nullable=False),
        sa.Column("report_due_at", sa.BigInteger),
        sa.Column("suspects", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("summary", sa.Text),
        sa.Column("details", sa.Text),
        sa.Column("history", sa.LargeBinary, nullable=False),
    )
    for name, table, column in (
        ("discovery_traces_due", "discovery_traces", "due_at"),
        ("discovered_workflows_due", "discovered_workflows", "report_due_at"),
    ):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, table, [column], sqlite_where=is_set, postgresql_where=is_set)
