"""Schedules, workflows' labels, and which runs need a person."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "schedules",
        sa.Column("workflow", key, primary_key=True),
        sa.Column("entry", sa.Text, nullable=False),
        sa.Column("since", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
    )
    op.create_index("schedules_due", "schedules", ["due_at"])
    op.create_table(
        "workflows",
        sa.Column("workflow", key, primary_key=True),
        sa.Column("labels", sa.Text, nullable=False),
    )
    op.add_column("runs", sa.Column("unacknowledged", sa.Integer))
    is_set = sa.text("unacknowledged IS NOT NULL")
    op.create_index(
        "runs_unacknowledged", "runs", ["id"], sqlite_where=is_set, postgresql_where=is_set
    )
    # The sweeper judges each bad run again, which fills that column and its gauge.
    op.execute(
        "UPDATE runs SET due_at = created_at WHERE settled AND due_at IS NULL "
        "AND state NOT IN ('complete', 'waiting', 'ready_to_finalize')"
    )
