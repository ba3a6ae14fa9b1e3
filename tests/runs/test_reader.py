import asyncio
from contextlib import closing

from otelquorum.runs import reader
from otelquorum.store.database import Database
from otelquorum.store.snapshot import Snapshot


def test_a_scrape_is_answered_while_the_writer_is_held_up(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_READ_TIMEOUT", 3)
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        with database.write() as transaction:
            transaction.inbox.add(b"", 1, 1)
        never = reader.Reader(database, lambda: asyncio.Event().wait())
        assert asyncio.run(never.read(Snapshot.newest_in_inbox, "best_effort")) == 1
