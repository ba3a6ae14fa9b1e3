"""Pages for the spans of traces that have matched no rule."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.create_table(
        "span_pages",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("stored_at", sa.BigInteger, nullable=False),
        sa.Column("trace_hashes", sa.LargeBinary, nullable=False),
        sa.Column("block", sa.LargeBinary, nullable=False),
        sqlite_autoincrement=True,
    )
