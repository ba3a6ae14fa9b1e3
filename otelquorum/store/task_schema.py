"""The supervisor's tables. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text, false

from otelquorum.store.schema import Serial, metadata

# Task ids are never reused, because people and API cursors refer to them.
tasks = Table(
    "tasks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("title", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("branch", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("agent", Text),
    Column("base", Text),
    Column("terms", Text),
    Column("deadline", BigInteger),
    Column("turns", Integer, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("is_claimed", Boolean, nullable=False),
    Column("awaits_approval", Boolean, nullable=False),
    Column("checked_commit", Text),
    Column("note", Text),
    Column("failed_checks", Text),
    Column("idempotency_key", Text),
    Index("tasks_by_idempotency_key", "idempotency_key", unique=True),
    Index("tasks_by_state", "state", "id"),
    sqlite_autoincrement=True,
)

transcripts = Table(
    "transcripts",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("task", BigInteger),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("idempotency_key", Text),
    Index("transcripts_by_agent", "agent", "id"),
    Index("transcripts_by_task", "task", "id"),
    Index("transcripts_by_kind", "kind", "id"),
    sqlite_autoincrement=True,
)

# Permission requests that wait for an answer. An answered one is deleted.
permissions = Table(
    "permissions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("task", BigInteger),
    Column("at", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("input", Text, nullable=False, server_default=""),
    Column("paths", Text, nullable=False, server_default=""),
    Column("diff", Text, nullable=False, server_default=""),
    Column("allows_always", Boolean, nullable=False, server_default=false()),
    Column("denies_always", Boolean, nullable=False, server_default=false()),
    sqlite_autoincrement=True,
)

agent_sessions = Table(
    "agent_sessions",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("session", Text),
    Column("heard", BigInteger, nullable=False, server_default="0"),
    Column("is_answering", Boolean, nullable=False, server_default=false()),
)

# One row, which names the supervisor that is using this database.
supervisor_lease = Table(
    "supervisor_lease",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("holder", Text, nullable=False),
    Column("until", BigInteger, nullable=False),
)
