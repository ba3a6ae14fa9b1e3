"""Each run's context, for filters and breakdowns. Earlier runs have none, so nothing is filled."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("runs", sa.Column("facets", sa.Text))
    op.create_table(
        "facet_counts",
        sa.Column("workflow", _KEY, primary_key=True),
        sa.Column("facet", _KEY, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("name", _KEY, primary_key=True),
        sa.Column("outcome", _KEY, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("facet_counts_by_name", "facet_counts", ["facet", "name", "start"])
