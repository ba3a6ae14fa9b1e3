"""A destination on each queued notification. Those already queued are the webhook's."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("notices", sa.Column("destination", sa.Text, nullable=False, server_default=""))
    op.drop_index("notices_due", "notices")
    op.create_index("notices_due", "notices", ["destination", "due_at"])
    op.create_index("notices_by_destination", "notices", ["destination", "id"])
