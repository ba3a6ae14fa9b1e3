"""The API client and output helpers that the supervisor's commands share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from otelquorum.cli.remote import daemon
from otelquorum.cli.terminal import Failure
from otelquorum.client import Client, DaemonError, DaemonUnavailable
from otelquorum.common.sanitize import plain

_SPEAKERS = {"person": "you", "prompt": "supervisor"}
_NOTICES = ("event", "no_answer")


@contextmanager
def supervisor() -> Iterator[Client]:
    """Yields an API client whose errors say how to start the supervisor."""
    with daemon() as client:
        try:
            yield client
        except DaemonUnavailable as error:
            raise Failure(str(error).replace("otelquorum serve", "otelquorum supervise")) from None
        except DaemonError as error:
            if str(error) != "Not Found":
                raise
            raise Failure(
                f"the daemon at {client.address} has no supervisor: start it with "
                "`otelquorum supervise`"
            ) from None


def indented(text: str) -> str:
    """Indents an agent's text, so that none of its lines can pass for the supervisor's output."""
    return "\n".join(f"  {plain(line.expandtabs(4))}".rstrip() for line in text.splitlines())


def request_text(request: dict[str, Any]) -> str:
    task = f", task {request['task']}" if request["task"] else ""
    heading = plain(f"{request['id']}  {request['agent']}{task} ({request['kind']})")
    parts = [request["title"], *request["paths"], request["input"], request["diff"]]
    warnings = [
        f'Warning: the agent offers only "always {verb}", so that answer covers later calls too.'
        for verb, key in (("allow", "allows_always"), ("deny", "denies_always"))
        if request[key]
    ]
    return "\n".join([heading, *(indented(part) for part in parts if part), *warnings])


def print_entries(entries: Iterable[dict[str, Any]]) -> None:
    for entry in _join_chunks(entries):
        kind, task = entry["kind"], entry["task"] and f"task {entry['task']}"
        kind_label = None if kind in ("message", *_NOTICES, *_SPEAKERS) else kind
        who = ", ".join(filter(None, [_SPEAKERS.get(kind, entry["agent"]), task, kind_label]))
        heading = click.style(f"[{who}]" if kind in _NOTICES else f"{who}:", bold=kind == "message")
        click.echo(f"{heading} {indented(entry['text'].strip())[2:]}")


def _join_chunks(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Joins the streamed chunks of each message."""
    whole: list[dict[str, Any]] = []
    for entry in entries:
        continues = whole and all(whole[-1][key] == entry[key] for key in ("agent", "task", "kind"))
        if continues and entry["kind"] in ("message", "thought"):
            whole[-1] = entry | {"text": whole[-1]["text"] + entry["text"]}
        else:
            whole.append(entry)
    return whole
