"""`otelquorum chat`: a conversation with the lead agent."""

import os
import re
import select
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

import click

from otelquorum.cli.supervisor_client import print_entries, supervisor
from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonError, DaemonUnavailable
from otelquorum.common.sanitize import plain

_POLL_SECONDS = 0.5
_HISTORY_ENTRIES = 20
_PAGE_SIZE = 1000
_ANSWER = re.compile(r"/(allow|deny) +([0-9]+)", re.IGNORECASE)


class _Follower:
    """Prints the conversation's new entries as they arrive."""

    def __init__(self, client: Client, after: int) -> None:
        self._client, self._after = client, after
        self._unprinted: list[dict[str, Any]] = []
        self.is_unanswered = False

    def print_new_entries(self) -> bool:
        """Prints new entries, and returns whether more are expected. A message that is still
        streaming is printed once it is whole."""
        reply = self._client.get("conversation", after=self._after, limit=_PAGE_SIZE)
        found, is_busy = reply["entries"], reply["is_busy"] or len(reply["entries"]) == _PAGE_SIZE
        self._after = max([self._after, *(entry["id"] for entry in found)])
        self._unprinted += _without_details(entry for entry in found if entry["kind"] != "person")
        self.is_unanswered |= any(entry["kind"] == "no_answer" for entry in found)
        if not (is_busy and found and found[-1]["kind"] == "message"):
            print_entries(self._unprinted)
            self._unprinted = []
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
            earlier = client.get("conversation", limit=_HISTORY_ENTRIES)["entries"]
            print_entries(_without_details(earlier))
            follower = _Follower(client, earlier[-1]["id"] if earlier else 0)
            for line in _input_lines():
                if line:
                    _send(client, line)
                follower.print_new_entries()
        while follower.print_new_entries():
            time.sleep(_POLL_SECONDS)
    if message is not None and follower.is_unanswered:
        raise Failure("the lead agent did not answer")


def _without_details(entries: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Drops the lead's thoughts and tool output, which `otelquorum agents lead` shows."""
    for entry in entries:
        if entry["kind"] == "tool":
            if not entry["text"].startswith("completed:"):
                yield entry | {"text": entry["text"].partition("\n")[0]}
        elif entry["kind"] != "thought":
            yield entry


def _input_lines() -> Iterator[str]:
    """Yields each typed line, or a whole paste at once. Yields "" while there is no input."""
    pending = b""
    while True:
        if not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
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
    except DaemonUnavailable:
        raise
    except DaemonError as error:
        click.echo(f"Error: {plain(error)}", err=True)
