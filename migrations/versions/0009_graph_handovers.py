"""The spans that a daemon had yet to join when it stopped."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "graph_handovers",
        sa.Column("stopped_at", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("spans", sa.LargeBinary, nullable=False),
    )
