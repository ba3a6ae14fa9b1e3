"""Branches' spans that are the roots of their traces.

Facts, verdicts and observations also gain fields and values that revision 0007 cannot read. Each
new field has a default, so no stored row changes.
"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "lone_spans",
        sa.Column("trace", sa.BigInteger, primary_key=True),
        sa.Column("label", key, primary_key=True),
        sa.Column("service", key, nullable=False),
        sa.Column("start", sa.BigInteger, nullable=False),
    )
    op.create_index("lone_spans_by_label", "lone_spans", ["label", "service", "start"])
