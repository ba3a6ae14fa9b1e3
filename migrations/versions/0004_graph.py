"""The dependency graph."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "graph_series",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("measure", key, nullable=False),
        sa.Column("source", key, nullable=False),
        sa.Column("target", key, nullable=False),
        sa.Column("used_at", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "graph_series_by_name", "graph_series", ["source", "target", "measure"], unique=True
    )
    op.create_table(
        "graph_steps",
        sa.Column("width", sa.BigInteger, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("figures", sa.LargeBinary, nullable=False),
        sa.Column("sketch", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "graph_addresses",
        sa.Column("address", key, primary_key=True),
        sa.Column("service", key),
        sa.Column("learnt_at", sa.BigInteger, nullable=False),
    )
