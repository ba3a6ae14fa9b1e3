"""Idempotency keys of tasks and chat messages, why checks failed, and a permission's details."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("failed_checks", sa.Text))
    op.add_column("tasks", sa.Column("idempotency_key", sa.Text))
    op.create_index("tasks_by_idempotency_key", "tasks", ["idempotency_key"], unique=True)
    op.add_column("transcripts", sa.Column("idempotency_key", sa.Text))
    for name in ("input", "paths", "diff"):
        op.add_column("permissions", sa.Column(name, sa.Text, nullable=False, server_default=""))
    for name in ("allows_always", "denies_always"):
        column = sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column("permissions", column)
