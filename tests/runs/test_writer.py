import asyncio
import threading

import pytest

from otelquorum.common.errors import Overloaded
from otelquorum.runs import writer as module
from otelquorum.store.batch import IngestBatch
from tests.support.facts import freeze


def test_an_export_that_is_refused_while_the_database_hangs_is_let_go(timeline, monkeypatch):
    hangs, ends = threading.Event(), threading.Event()
    monkeypatch.setattr(
        "otelquorum.runs.sweeper.Sweeper.sweep", lambda _: hangs.set() or not ends.wait()
    )
    monkeypatch.setattr(module, "_QUEUE_TIMEOUT", 0.01)
    writer = module.Writer(timeline.runs)
    writer.start()
    try:
        hangs.wait()
        with pytest.raises(Overloaded):
            asyncio.run(writer.record(IngestBatch({"r": [freeze()]})))
        assert not writer._jobs.get().batch
    finally:
        ends.set()
        writer.stop(60)
