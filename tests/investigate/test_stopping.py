import asyncio
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from otelquorum.investigate.investigator import Investigator
from otelquorum.investigate.question.model import Question
from otelquorum.settings import Settings


def test_a_stop_is_recorded_even_if_the_first_cancellation_is_swallowed():
    table, window = Mock(count_since=lambda _: 0), SimpleNamespace(start=10**18, end=10**18)

    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def stop():
        context = Mock(
            settings=Settings(),
            stopping=asyncio.Event(),
            reader=Mock(read=AsyncMock(return_value=(window, None))),
            writer=Mock(
                transact=AsyncMock(side_effect=lambda work: work(Mock(investigations=table)))
            ),
            detector=Mock(catch_up=stubborn),
        )
        investigator = Investigator(context, None)
        await investigator.open(Mock(Question, text="why?"), None)
        await investigator.close()
        assert "the daemon stopped" in table.replace.call_args.args[-1]

    asyncio.run(stop())
