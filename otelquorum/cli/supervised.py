"""What the supervisor's commands share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from otelquorum.cli.remote import daemon
from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonAway, DaemonError
from otelquorum.common.sanitize import plain

_SPEAKERS = {"person": "you", "prompt": "supervisor"}
_NOTICES = ("event", "no_answer")


@contextmanager
def supervisor() -> Iterator[Client]:
    with daemon() as client:
        try:
            yield client
        except DaemonAway as error:
            raise Failure(str(error).replace("otelquorum serve", "otelquorum supervise")) from None
        except DaemonError as error:
            if str(error) != "Not Found":
                raise
            raise Failure(
                f"the daemon at {client.address} has no supervisor: start it with "
                "`otelquorum supervise`"
            ) from None


def indented(text: str) -> str:
    """No line of an agent's starts at the margin, where it could pass for the supervisor's."""
    return "\n".join(f"  {plain(line.expandtabs(4))}".rstrip() for line in text.splitlines())


def request_text(asked: dict[str, Any]) -> str:
    task = f", task {asked['task']}" if asked["task"] else ""
    heading = plain(f"{asked['id']}  {asked['agent']}{task} ({asked['kind']})")
    return "\n".join(filter(None, [heading, indented(asked["title"]), indented(asked["detail"])]))


def print_entries(entries: Iterable[dict[str, Any]]) -> None:
    for entry in _joined(entries):
        kind, task = entry["kind"], entry["task"] and f"task {entry['task']}"
        aside = None if kind in ("message", *_NOTICES, *_SPEAKERS) else kind
        who = ", ".join(filter(None, [_SPEAKERS.get(kind, entry["agent"]), task, aside]))
        heading = click.style(f"[{who}]" if kind in _NOTICES else f"{who}:", bold=kind == "message")
        click.echo(f"{heading} {indented(entry['text'].strip())[2:]}")


def _joined(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """What an agent says arrives in pieces."""
    whole: list[dict[str, Any]] = []
    for entry in entries:
        goes_on = whole and all(whole[-1][key] == entry[key] for key in ("agent", "task", "kind"))
        if goes_on and entry["kind"] in ("message", "thought"):
            whole[-1] = entry | {"text": whole[-1]["text"] + entry["text"]}
        else:
            whole.append(entry)
    return whole
