"""The tables. Times are nanoseconds since 1970. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# SQLite makes a key its row id only if the type is spelt INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")
# Byte order, as in SQLite and Python, so that every replica locks rows in one order.
_Key = Text().with_variant(Text(collation="C"), "postgresql")


def _partial_index(name: str, *columns: str, where_set: str) -> Index:
    is_set = text(f"{where_set} IS NOT NULL")
    return Index(name, *columns, sqlite_where=is_set, postgresql_where=is_set)


runs = Table(
    "runs",
    metadata,
    Column("id", Serial, primary_key=True),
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
    Column("unacknowledged", Integer),  # 1 while it needs a person, else NULL
    Column("service", Text, nullable=False, server_default=""),
    Column("open_facts", Integer, nullable=False, server_default="0"),
    Column("is_folded", Boolean, nullable=False, server_default="0"),
    Column("kept_from", BigInteger, nullable=False, server_default="0"),
    Column("announced", Text),
    Column("traces", Text, nullable=False, server_default=""),  # prefixes of its trace ids
    Column("series", Text),  # its key in `counters`, if that is not its workflow's name
    Column("backdated", Integer),  # 1 if `created_at` is out of order with `id`, else NULL
    Column("facets", Text),  # see facets.py
    _partial_index("runs_backdated", "created_at", "backdated", where_set="backdated"),
    # A search for a trace scans this narrow index. One by trace id would slow ingest down.
    Index("runs_by_time", "created_at", "id", "traces"),
    Index("runs_by_age", "state", "kept_from"),
    _partial_index("runs_unacknowledged", "id", where_set="unacknowledged"),
    Index("runs_by_run_id", "run_id", unique=True),
    Index("runs_by_state", "state", "id"),
    Index("runs_by_workflow", "workflow", "id"),
    Index("runs_by_workflow_and_state", "workflow", "state", "id"),
    _partial_index("runs_due", "due_at", where_set="due_at"),
)

# A row has the facts of one commit, as a list, at the position of the first. It keeps SQLite's
# rowid, as without one each row over 1 KB takes a page of 4 KB.
facts = Table(
    "facts",
    metadata,
    Column("run", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("fact", Text, nullable=False),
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

# Exports that were acknowledged, and are not yet applied to runs and traces.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("received_at", BigInteger),  # NULL: it is a dead letter
    Column("size", Integer, nullable=False),
    Column("arrivals", LargeBinary, nullable=False),
)

# The stored runs by when they were opened: in each state, and with each branch uncovered.
periods = Table(
    "periods",
    metadata,
    Column("width", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("workflow", _Key, primary_key=True),
    Column("branch", _Key, primary_key=True),
    Column("outcome", _Key, primary_key=True),
    Column("value", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The stored runs by when they were opened, for each value (`name`) of each facet.
facet_counts = Table(
    "facet_counts",
    metadata,
    Column("workflow", _Key, primary_key=True),
    Column("facet", _Key, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("name", _Key, primary_key=True),
    Column("outcome", _Key, primary_key=True),
    Column("value", BigInteger, nullable=False),
    Index("facet_counts_by_name", "facet", "name", "start"),
    sqlite_with_rowid=False,
)

# Runs that were purged or shed, by a digest of their id.
tombstones = Table(
    "tombstones",
    metadata,
    Column("digest", Serial, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("purged_until", BigInteger, nullable=False),
    Column("is_shed", Boolean, nullable=False),
    Index("tombstones_by_age", "at"),
)

# Notifications that have yet to be delivered, one row for each destination.
notices = Table(
    "notices",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("run_id", _Key, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("notice", Text, nullable=False),
    Column("destination", Text, nullable=False, server_default=""),
    Index("notices_by_run_id", "run_id", "id"),
    Index("notices_due", "destination", "due_at"),
    Index("notices_by_destination", "destination", "id"),
    sqlite_autoincrement=True,
)

# A label that a metric lacks is the empty text. A service's series have its name as `workflow`.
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

# Each version of the policy. The newest is in force on every replica.
policies = Table(
    "policies",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("adopted_at", BigInteger, nullable=False),
    Column("policy", Text, nullable=False),
)

# The spans of traces that have no row, many traces to a page. Ids are never reused.
span_pages = Table(
    "span_pages",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("stored_at", BigInteger, nullable=False),
    Column("trace_hashes", LargeBinary, nullable=False),
    Column("block", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# The next five are the policy's working memory. A trace's rows expire together.
traces = Table(
    "traces",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("trace_id", _Key, nullable=False),
    Column("policy", Integer, nullable=False),
    Column("spans", Integer, nullable=False),
    Column("has_match", Boolean, nullable=False),
    Column("has_parent", Boolean, nullable=False),
    Column("due_at", BigInteger),
    Column("expires_at", BigInteger, nullable=False),
    Column("pruned_at", BigInteger),  # set for a long trace
    Index("traces_by_trace_id", "trace_id", unique=True),
    Index("traces_by_expiry", "expires_at"),
    _partial_index("traces_due", "due_at", where_set="due_at"),
)

chunks = Table(
    "chunks",
    metadata,
    Column("trace", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("chunk", LargeBinary, nullable=False),
)

# A long trace's spans, once they have left their chunks. Ids are signed numbers. It keeps
# SQLite's rowid: without one, SQLite scans the primary key in place of the other indexes.
trace_spans = Table(
    "trace_spans",
    metadata,
    Column("trace", BigInteger, primary_key=True),
    Column("span_id", BigInteger, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("parent_id", BigInteger, nullable=False),
    Column("policy", Integer, nullable=False),
    Column("stored_at", BigInteger, nullable=False),
    Column("due_at", BigInteger),  # when time alone may change what it means
    # The rest is NULL for a span that the policy does not read.
    Column("started_at", BigInteger),
    Column("ended_at", BigInteger),
    Column("observation", LargeBinary),
    Index("trace_spans_by_parent", "trace", "parent_id"),
    _partial_index("trace_spans_by_end", "trace", "ended_at", "started_at", where_set="started_at"),
    _partial_index("trace_spans_due", "trace", "due_at", where_set="due_at"),
)

segments = Table(
    "segments",
    metadata,
    Column("trace", BigInteger, primary_key=True),
    Column("span_id", _Key, primary_key=True),
    Column("policy", Integer, nullable=False),
    Column("thread", _Key),
    Column("start", BigInteger, nullable=False),
    Column("run_id", _Key, nullable=False),
    Column("segment", LargeBinary, nullable=False),
    Column("ended_at", BigInteger),  # set in a long trace
    _partial_index("segments_by_end", "trace", "ended_at", where_set="ended_at"),
    Index("segments_by_run_id", "run_id"),
    _partial_index("segments_by_thread", "thread", "start", where_set="thread"),
)

# Each branch's span that is the root of its trace. A run that lacks the branch can then name it.
lone_spans = Table(
    "lone_spans",
    metadata,
    Column("trace", BigInteger, primary_key=True),
    Column("label", _Key, primary_key=True),
    Column("service", _Key, nullable=False),
    Column("start", BigInteger, nullable=False),
    Index("lone_spans_by_label", "label", "service", "start"),
)

# The policy's `expect:` entries. `since` is the last start, or the last time that one was missed.
schedules = Table(
    "schedules",
    metadata,
    Column("workflow", _Key, primary_key=True),
    Column("entry", Text, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Index("schedules_due", "due_at"),
)

# The labels, as JSON, of each key in `counters`. A workflow has a key for each set of labels.
workflows = Table(
    "workflows",
    metadata,
    Column("workflow", _Key, primary_key=True),
    Column("labels", Text, nullable=False),
    Column("name", _Key),  # the workflow's, if the key is not that
)

# How far each service's spans have come, and how late they arrive.
watermarks = Table(
    "watermarks",
    metadata,
    Column("service", _Key, primary_key=True),
    Column("environment", _Key, primary_key=True),
    Column("reached", BigInteger, nullable=False),
    Column("heard_at", BigInteger, nullable=False),
    Column("lag", BigInteger, nullable=False),
    Column("earlier_lag", BigInteger, nullable=False),
)

# The services from which each branch's receipts have come. The branch "" is the parent.
sources = Table(
    "sources",
    metadata,
    Column("workflow", _Key, primary_key=True),
    Column("branch", _Key, primary_key=True),
    Column("service", _Key, primary_key=True),
    Column("environment", _Key, primary_key=True),
    Column("first_seen_at", BigInteger, nullable=False),
    Column("seen_at", BigInteger, nullable=False),
    Column("ratio", Double),
    Column("delay", BigInteger, nullable=False),
    Column("delayed_at", BigInteger, nullable=False),
)

# The graph's series. Ids are never reused, because old steps still refer to them.
graph_series = Table(
    "graph_series",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("measure", _Key, nullable=False),
    Column("source", _Key, nullable=False),
    Column("target", _Key, nullable=False),
    Column("used_at", BigInteger, nullable=False),
    Index("graph_series_by_name", "source", "target", "measure", unique=True),
    sqlite_autoincrement=True,
)

# Every series' values for one step of time. The width 0 is for totals since the beginning.
graph_steps = Table(
    "graph_steps",
    metadata,
    Column("width", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("figures", LargeBinary, nullable=False),
    Column("sketch", LargeBinary, nullable=False),
)

# The service that answers at an address, so that a call which nobody answers still finds its edge.
graph_addresses = Table(
    "graph_addresses",
    metadata,
    Column("address", _Key, primary_key=True),
    Column("service", _Key),
    Column("learnt_at", BigInteger, nullable=False),
)

# The spans that a daemon had yet to join when it stopped. The next one to start takes them.
graph_handovers = Table(
    "graph_handovers",
    metadata,
    Column("stopped_at", BigInteger, primary_key=True, autoincrement=False),
    Column("spans", LargeBinary, nullable=False),
)

# Faults in the graph. `body` holds the whole incident; the other columns are for finding it.
graph_incidents = Table(
    "graph_incidents",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("status", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("ended_at", BigInteger),
    Column("closed_at", BigInteger),  # when the end was established
    Column("body", LargeBinary, nullable=False),
    Column("baseline", LargeBinary, nullable=False),
    Index("graph_incidents_by_closing", "closed_at"),
)

# One row: how far the detection of incidents has got.
graph_detection = Table(
    "graph_detection",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("progress", LargeBinary, nullable=False),
)

# The first span of each `service.version` of a service in each hour.
graph_versions = Table(
    "graph_versions",
    metadata,
    Column("node", _Key, primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    Column("version", _Key, primary_key=True),
    Column("first_at", BigInteger, nullable=False),
)

# The namespace and environment that each node's id stands for.
graph_scopes = Table(
    "graph_scopes",
    metadata,
    Column("node", _Key, primary_key=True),
    Column("bare_node", _Key, nullable=False),
    Column("namespace", _Key, nullable=False),
    Column("environment", _Key, nullable=False),
)

investigations = Table(
    "investigations",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("asked_at", BigInteger, nullable=False),
    Column("summary", Text, nullable=False),
    Column("report", Text, nullable=False),
    Index("investigations_by_time", "asked_at"),
)

# The observations of traces that discovery has yet to analyse, or may have to analyse again.
discovery_traces = Table(
    "discovery_traces",
    metadata,
    Column("trace_id", _Key, primary_key=True),
    Column("due_at", BigInteger),
    Column("expires_at", BigInteger, nullable=False),
    Column("active_at", BigInteger),  # its last span's arrival; NULL once its root has arrived
    Column("spans", Integer, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("discovery_traces_by_expiry", "expires_at", "spans"),
    _partial_index("discovery_traces_due", "due_at", where_set="due_at"),
)

# Each workflow that no policy covers: its recent runs, and the API's JSON about them.
discovered_workflows = Table(
    "discovered_workflows",
    metadata,
    Column("name", _Key, primary_key=True),
    Column("updated_at", BigInteger, nullable=False),
    Column("runs", BigInteger, nullable=False),
    Column("report_due_at", BigInteger),  # set while the JSON is older than the history
    Column("suspects", BigInteger, nullable=False, server_default="0"),
    Column("summary", Text),  # NULL: it is not listed
    Column("details", Text),
    Column("history", LargeBinary, nullable=False),
    _partial_index("discovered_workflows_due", "report_due_at", where_set="report_due_at"),
)
