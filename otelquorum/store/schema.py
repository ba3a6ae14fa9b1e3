"""The tables. Times are nanoseconds since 1970. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite makes a key its row id only if the type is spelt INTEGER.
_Serial = BigInteger().with_variant(Integer(), "sqlite")
# Byte order, as in SQLite and Python, so that every replica locks rows in one order.
_Key = Text().with_variant(Text(collation="C"), "postgresql")

runs = Table(
    "runs",
    metadata,
    Column("id", _Serial, primary_key=True),
    Column("run_id", _Key, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("workflow", _Key),
    Column("state", _Key, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("standing_since", BigInteger),
    Column("due_at", BigInteger),
    Column("changes", Integer, nullable=False),
    Column("counted", Text, nullable=False),
    Index("runs_by_run_id", "run_id", unique=True),
    Index("runs_by_state", "state", "id"),
    Index("runs_by_workflow", "workflow", "id"),
    Index("runs_by_workflow_and_state", "workflow", "state", "id"),
    Index(
        "runs_due",
        "due_at",
        sqlite_where=text("due_at IS NOT NULL"),
        postgresql_where=text("due_at IS NOT NULL"),
    ),
)

facts = Table(
    "facts",
    metadata,
    Column("run", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("fact", Text, nullable=False),
    sqlite_with_rowid=False,
)

history = Table(
    "history",
    metadata,
    Column("run", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("explanation", Text, nullable=False),
    sqlite_with_rowid=False,
)

# A label that a metric lacks is the empty text.
counters = Table(
    "counters",
    metadata,
    Column("metric", _Key, primary_key=True),
    Column("workflow", _Key, primary_key=True),
    Column("branch", _Key, primary_key=True),
    Column("outcome", _Key, primary_key=True),
    Column("value", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The last time at which something happened to any daemon on this database.
marks = Table(
    "marks",
    metadata,
    Column("name", _Key, primary_key=True),
    Column("at", BigInteger, nullable=False),
)
