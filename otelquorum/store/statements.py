"""The statements of the write path."""

from sqlalchemy import (
    ColumnElement,
    Dialect,
    bindparam,
    delete,
    func,
    literal_column,
    select,
    update,
)

from otelquorum.quorum.times import MINUTE
from otelquorum.store.driver import Compiler
from otelquorum.store.schema import (
    chunks,
    counters,
    facts,
    history,
    inbox,
    lone_spans,
    marks,
    periods,
    runs,
    segments,
    sources,
    tombstones,
    trace_spans,
    traces,
    watermarks,
    workflows,
)

_FROM_VERDICT = ("workflow", "state", "unacknowledged", "traces")
# The columns of a RunRow.
RUN_COLUMNS = [column for column in runs.c if column.name not in _FROM_VERDICT]
_CHANGING = ["verdict", "settled", "standing_since", "due_at", "changes", "counted", "open_facts"]
_TRACE_CHANGING = ["policy", "spans", "has_match", "has_parent", "due_at", "pruned_at"]


def _replaces(new: ColumnElement[int], old: ColumnElement[int]) -> ColumnElement[bool]:
    """Replicas may commit their times out of order. One far ahead was set by a wrong clock."""
    return (new > old) | (old - new > literal_column(str(MINUTE)))


class Statements:
    def __init__(self, dialect: Dialect) -> None:
        compiler = Compiler(dialect)
        self.is_sqlite = compiler.is_sqlite
        self._for_runs(compiler)
        self._for_traces(compiler)
        self._for_long_traces(compiler)
        self._for_inbox(compiler)

    def _for_inbox(self, compiler: Compiler) -> None:
        sql, is_waiting = compiler.sql, inbox.c.received_at.is_not(None)
        self.insert_inbox = sql(inbox.insert().inline(), "received_at", "size", "arrivals")
        oldest = select(inbox.c.id, inbox.c.size).where(is_waiting, inbox.c.id <= bindparam("last"))
        self.lock_inbox = sql(oldest.order_by(inbox.c.id).with_for_update())
        self.lock_free_inbox = sql(oldest.order_by(inbox.c.id).with_for_update(skip_locked=True))
        taken = delete(inbox).where(compiler.among(inbox.c.id))
        self.delete_inbox = sql(taken.returning(inbox.c.id, inbox.c.arrivals))

    def _for_runs(self, compiler: Compiler) -> None:
        sql, among = compiler.sql, compiler.among
        by_run_id = select(*RUN_COLUMNS).where(among(runs.c.run_id))
        self.lock_runs = sql(by_run_id.order_by(runs.c.run_id).with_for_update())
        due = select(*RUN_COLUMNS).where(runs.c.due_at <= bindparam("now")).order_by(runs.c.due_at)
        self.lock_due = due.limit(bindparam("most")).with_for_update(skip_locked=True)
        self.facts_of = sql(select(facts.c.run, facts.c.fact).where(among(facts.c.run)))
        self.mark = sql(select(marks.c.at).where(marks.c.name == bindparam("name")))
        self.marks_named = sql(select(marks).where(among(marks.c.name)))
        is_series = [column == bindparam(column.name) for column in counters.primary_key]
        self.counter = sql(select(counters.c.value).where(*is_series))

        self.insert_runs = sql(runs.insert(), *runs.c.keys())
        self.insert_facts = sql(facts.insert())
        self.insert_history = sql(history.insert())
        # SQLite rewrites the index entries of every column that is set, changed or not.
        one_run = update(runs).where(runs.c.id == bindparam("run"))
        self.update_runs = sql(one_run, *_CHANGING)
        self.update_runs_and_state = sql(one_run, *runs.c.keys()[2:])
        self.delete_runs = sql(delete(runs).where(among(runs.c.id)))
        self.delete_facts = sql(delete(facts).where(among(facts.c.run)))
        self.delete_history = sql(delete(history).where(among(history.c.run)))

        add = compiler.insert(counters)
        self.add_to_counters = sql(
            add.on_conflict_do_update(
                index_elements=list(counters.primary_key),
                set_={"value": counters.c.value + add.excluded.value},
            )
        )
        count = compiler.insert(periods)
        self.add_to_periods = sql(
            count.on_conflict_do_update(
                index_elements=list(periods.primary_key),
                set_={"value": periods.c.value + count.excluded.value},
            )
        )
        self.stamp_counters = sql(
            add.on_conflict_do_update(
                index_elements=list(counters.primary_key),
                set_={"value": add.excluded.value},
                where=_replaces(add.excluded.value, counters.c.value),
            )
        )
        self.tombstones_of = sql(select(tombstones).where(among(tombstones.c.digest)))
        self.set_tombstones = compiler.upsert(tombstones)
        self.set_labels = compiler.upsert(workflows)
        self.watermarks_of = sql(select(watermarks).where(among(watermarks.c.service)))
        self.set_watermarks = compiler.upsert(watermarks)
        self.sources_of = sql(select(sources).where(sources.c.workflow == bindparam("workflow")))
        self.set_sources = compiler.upsert(sources)
        move = compiler.insert(marks)
        self.move_mark = sql(
            move.on_conflict_do_update(
                index_elements=[marks.c.name],
                set_={"at": move.excluded.at},
                where=_replaces(move.excluded.at, marks.c.at),
            )
        )

    def _for_traces(self, compiler: Compiler) -> None:
        sql, among = compiler.sql, compiler.among
        by_trace_id = select(traces).where(among(traces.c.trace_id))
        self.lock_traces = sql(by_trace_id.order_by(traces.c.trace_id).with_for_update())
        self.insert_traces = sql(traces.insert(), *traces.c.keys())
        one_trace = update(traces).where(traces.c.id == bindparam("trace"))
        self.update_traces = sql(one_trace, *_TRACE_CHANGING)
        self.update_traces_and_expiry = sql(one_trace, *_TRACE_CHANGING, "expires_at")
        self.delete_traces = sql(delete(traces).where(among(traces.c.id)))

        self.insert_chunks = sql(chunks.insert())
        self.chunks_of = sql(select(chunks.c.trace, chunks.c.chunk).where(among(chunks.c.trace)))
        self.delete_chunks = sql(delete(chunks).where(among(chunks.c.trace)))

        self.insert_lone_spans = sql(compiler.insert(lone_spans).on_conflict_do_nothing())
        self.delete_lone_spans = sql(delete(lone_spans).where(among(lone_spans.c.trace)))
        lone = lone_spans.c
        began = select(traces.c.trace_id).join_from(lone_spans, traces, lone.trace == traces.c.id)
        began = began.where(lone.label == bindparam("label"), lone.service == bindparam("service"))
        began = began.where(lone.start.between(bindparam("first"), bindparam("last")))
        self.lone_trace = sql(began.order_by(lone.start)) + " LIMIT 1"

        rows = select(segments.c.trace, segments.c.policy, segments.c.run_id, segments.c.segment)
        self.insert_segments = sql(segments.insert())
        self.segments_of_traces = sql(rows.where(among(segments.c.trace)))
        self.segments_of_runs = sql(rows.where(among(segments.c.run_id)))
        of_trace = segments.c.trace == bindparam("trace")
        self.segments_with_ids = sql(rows.where(of_trace, among(segments.c.span_id)))
        ends_after = segments.c.ended_at >= bindparam("first")
        during = rows.where(of_trace, ends_after, segments.c.start <= bindparam("last"))
        self.segments_during = sql(during)
        ended = rows.where(of_trace, segments.c.ended_at < bindparam("first"))
        self.segment_ended_before = sql(ended.order_by(segments.c.ended_at.desc())) + " LIMIT 1"
        self.delete_some_segments = sql(delete(segments).where(of_trace, among(segments.c.span_id)))
        self.delete_segments = sql(delete(segments).where(among(segments.c.trace)))
        self.move_segment = sql(
            update(segments).where(
                (segments.c.trace == bindparam("of")) & (segments.c.span_id == bindparam("span"))
            ),
            "run_id",
        )
        # As text, because SQLAlchemy gives SQLite's LIMIT a parameter of its own for OFFSET.
        in_thread = rows.where(segments.c.thread == bindparam("thread"))
        earlier = in_thread.where(segments.c.start < bindparam("start"))
        later = in_thread.where(segments.c.start > bindparam("start"))
        self.segment_before = sql(earlier.order_by(segments.c.start.desc())) + " LIMIT 1"
        self.segment_after = sql(later.order_by(segments.c.start)) + " LIMIT 1"

    def _for_long_traces(self, compiler: Compiler) -> None:
        sql, among, span = compiler.sql, compiler.among, trace_spans.c
        self.insert_trace_spans = sql(trace_spans.insert(), *span.keys())
        self.delete_trace_spans = sql(delete(trace_spans).where(among(span.trace)))
        of_trace = span.trace == bindparam("of")
        columns = span.span_id, span.position, span.parent_id, span.policy, span.due_at
        rows = select(*columns, span.observation).where(of_trace)
        self.spans_with_ids = sql(rows.where(among(span.span_id)))
        under = sql(rows.where(among(span.parent_id))) + f" LIMIT {compiler.parameter}"
        self.spans_under = compiler.using(under, trace_spans, "trace_spans_by_parent")
        during = span.ended_at >= bindparam("first"), span.started_at <= bindparam("last")
        self.spans_between = compiler.using(
            sql(rows.where(*during)), trace_spans, "trace_spans_by_end"
        )
        self.spans_due = sql(rows.where(span.due_at <= bindparam("until")))
        self.set_spans_due = sql(update(trace_spans).where(of_trace, among(span.span_id)), "due_at")
        waiting = of_trace, span.due_at.is_not(None)
        self.next_span_due = sql(select(func.min(span.due_at)).where(*waiting))
