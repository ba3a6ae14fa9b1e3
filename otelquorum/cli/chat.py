import os
import re
import select
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import click

from otelquorum.cli.supervised import print_entries, supervisor
from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonAway, DaemonError
from otelquorum.common.sanitize import plain

_SECONDS_BETWEEN_LOOKS = 0.5
_RECALLED, _PAGE = 20, 1000
_ANSWER = re.compile(r"/(allow|deny) +([0-9]+)", re.IGNORECASE)


class _Follower:
    def __init__(self, client: Client, after: int) -> None:
        self._client, self._after = client, after
        self._held: list[dict[str, Any]] = []
        self.is_unanswered = False

    def show_news(self) -> bool:
        """Says whether more is to come. A message that is still arriving is held back."""
        news = self._client.get("conversation", after=self._after, limit=_PAGE)
        found, is_busy = news["entries"], news["is_busy"] or len(news["entries"]) == _PAGE
        self._after = max([self._after, *(entry["id"] for entry in found)])
        self._held += _in_brief(entry for entry in found if entry["kind"] != "person")
        self.is_unanswered |= any(entry["kind"] == "no_answer" for entry in found)
        if not (is_busy and found and found[-1]["kind"] == "message"):
            print_entries(self._held)
            self._held = []
        return bool(is_busy)


@click.command()
@click.argument("message", required=False)
def chat(message: str | None) -> None:
    """Talk to the lead agent, which files tasks. Workers show as activity.

    With MESSAGE, print the answer and exit. Without, send each line that you type; `/allow ID` and
    `/deny ID` answer a request for permission, and Ctrl-D leaves.
    """
    with supervisor() as client:
        if message is not None:
            follower = _Follower(
                client, client.post("conversation", text=message)["entries"][0]["id"]
            )
        else:
            earlier = client.get("conversation", limit=_RECALLED)["entries"]
            print_entries(_in_brief(earlier))
            follower = _Follower(client, earlier[-1]["id"] if earlier else 0)
            for line in _typed():
                if line:
                    _send(client, line)
                follower.show_news()
        while follower.show_news():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    if message is not None and follower.is_unanswered:
        raise Failure("the lead agent did not answer")


def _in_brief(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """`otelquorum agents lead` has the lead's thoughts, and what its tools gave."""
    for entry in entries:
        if entry["kind"] == "tool":
            if not entry["text"].startswith("completed:"):
                yield entry | {"text": entry["text"].partition("\n")[0]}
        elif entry["kind"] != "thought":
            yield entry


def _typed() -> Iterator[str]:
    """Each line, or all those that were pasted at once. It gives an empty one in each pause."""
    pending = b""
    while True:
        if not select.select([sys.stdin], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            yield ""
            continue
        pending += (chunk := os.read(sys.stdin.fileno(), 65536))
        has_more = chunk and select.select([sys.stdin], [], [], 0.05)[0]
        if not chunk or (pending.endswith(b"\n") and not has_more):
            yield pending.decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
            pending = b""
        if not chunk:
            return


def _send(client: Client, line: str) -> None:
    try:
        if answer := _ANSWER.fullmatch(line):
            client.post(f"permissions/{answer[2]}", allow=answer[1].lower() == "allow")
        else:
            client.post("conversation", text=line)
    except DaemonAway:
        raise
    except DaemonError as error:
        click.echo(f"Error: {plain(error)}", err=True)
