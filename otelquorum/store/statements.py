"""The statements of the write path, compiled once for the driver.

They run for every export. Binding rows as plain tuples skips SQLAlchemy's work for each row.
"""

from sqlalchemy import ClauseElement, ColumnElement, Dialect, Table, bindparam, func, select, update
from sqlalchemy.dialects import postgresql, sqlite

from otelquorum.store.schema import counters, facts, history, marks, runs

# The columns of a RunRow.
RUN_COLUMNS = [column for column in runs.c if column.name not in ("workflow", "state")]
_CHANGING = ["verdict", "settled", "standing_since", "due_at", "changes", "counted"]


class Statements:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.is_sqlite = dialect.name == "sqlite"
        a_run = runs.c.id == bindparam("run")

        by_run_id = select(*RUN_COLUMNS).where(self._among(runs.c.run_id))
        self.lock_runs = self._sql(by_run_id.order_by(runs.c.run_id).with_for_update())
        due = select(*RUN_COLUMNS).where(runs.c.due_at <= bindparam("now")).order_by(runs.c.due_at)
        self.lock_due = due.limit(bindparam("most")).with_for_update(skip_locked=True)
        self.facts_of = self._sql(select(facts.c.run, facts.c.fact).where(self._among(facts.c.run)))
        self.mark = self._sql(select(marks.c.at).where(marks.c.name == bindparam("name")))

        self.insert_runs = self._sql(runs.insert(), *runs.c.keys())
        self.insert_facts = self._sql(facts.insert())
        self.insert_history = self._sql(history.insert())
        # SQLite rewrites the index entries of every column that is set, changed or not.
        self.update_runs = self._sql(update(runs).where(a_run), *_CHANGING)
        self.update_runs_and_state = self._sql(
            update(runs).where(a_run), "workflow", "state", *_CHANGING
        )

        add = self._insert(counters)
        self.add_to_counters = self._sql(
            add.on_conflict_do_update(
                index_elements=list(counters.primary_key),
                set_={"value": counters.c.value + add.excluded.value},
            )
        )
        move = self._insert(marks)
        self.move_mark = self._sql(
            move.on_conflict_do_update(
                index_elements=[marks.c.name],
                set_={"at": move.excluded.at},
                where=move.excluded.at > marks.c.at,
            )
        )

    def _sql(self, statement: ClauseElement, *columns: str) -> str:
        return str(statement.compile(dialect=self._dialect, column_keys=list(columns) or None))

    def _insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def _among(self, column: ColumnElement[object]) -> ColumnElement[bool]:
        """Takes any number of values as one parameter: a JSON list, or an array."""
        if self.is_sqlite:
            values = func.json_each(bindparam("values")).table_valued("value")
            return column.in_(select(values.c.value))
        return column == func.any(bindparam("values"))
