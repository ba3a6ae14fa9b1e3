"""Handles one hook event from standard input. It exits 0 whatever happens, because an agent takes
the status 2 as a block and passes over any other in silence."""

import json
import signal
import sys
from collections.abc import Sequence

from otelquorum.hook import messages
from otelquorum.hook.errors import HookError
from otelquorum.hook.events import Event
from otelquorum.hook.messages import Reply
from otelquorum.hook.options import Options, parse_options
from otelquorum.hook.state import open_session
from otelquorum.hook.turns import EventHandler


def main(agent: str, arguments: Sequence[str]) -> None:
    # As an exception, a signal also ends the check that is running.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if reply := answer(agent, arguments, b"" if sys.stdin.isatty() else sys.stdin.buffer.read()):
        print(json.dumps(reply))
        if "systemMessage" in reply:  # for logs, and for a person who runs it by hand
            print(reply["systemMessage"], file=sys.stderr)


def answer(agent: str, arguments: Sequence[str], raw_event: bytes) -> Reply | None:
    """Returns the reply to one event. An error never blocks: the count of blocks is not saved."""
    event = None
    try:
        event = Event(raw_event)
        if event.kind is None:
            return None
        with open_session(agent, event.session_id) as session:
            # Only a new turn reads the options, so an agent cannot edit its way out of a check.
            is_frozen = session.turn and event.kind != "prompt"
            options = Options({}) if is_frozen else parse_options(arguments)
            return EventHandler(agent, options, session, event).handle()
    except KeyboardInterrupt:
        cause = "it was stopped before it had finished; is its timeout in the settings too short?"
    except (HookError, OSError) as error:
        cause = str(error)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    # The stop meets the same error, so it is not repeated at each tool call.
    return None if event and event.kind not in ("prompt", "stop") else messages.error(cause)
