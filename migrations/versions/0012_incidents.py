"""The graph's incidents, the progress of their detection, and services' versions and scopes."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "graph_incidents",
        sa.Column("id", _Key, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("started_at", sa.BigInteger, nullable=False),
        sa.Column("ended_at", sa.BigInteger),
        sa.Column("closed_at", sa.BigInteger),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("baseline", sa.LargeBinary, nullable=False),
    )
    op.create_index("graph_incidents_by_closing", "graph_incidents", ["closed_at"])
    op.create_table(
        "graph_detection",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("progress", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "graph_versions",
        sa.Column("node", _Key, primary_key=True),
        sa.Column("hour", sa.BigInteger, primary_key=True),
        sa.Column("version", _Key, primary_key=True),
        sa.Column("first_at", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "graph_scopes",
        sa.Column("node", _Key, primary_key=True),
        sa.Column("bare_node", _Key, nullable=False),
        sa.Column("namespace", _Key, nullable=False),
        sa.Column("environment", _Key, nullable=False),
    )
