"""Prints runs as terminal tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from otelquorum.cli.rendering import Console, Table, Text
from otelquorum.common.sanitize import plain
from otelquorum.quorum.states import OPEN_STATES

Run = dict[str, Any]

_ROWS_SHOWN = 50
_MIN_COLUMN_WIDTH = 12
_WIDE_TERMINAL = 120  # in a narrower terminal, each run takes two lines
_COLOURS = {
    "green": ("complete", "covered", "succeeded"),
    "cyan": ("waiting", "ready_to_finalize", "declined"),
    "bold red": ("false_complete",),
    "red": ("incomplete", "missing", "failed", "late", "out_of_order"),
    "yellow": ("unverified", "stale", "no_digest", "not_verified"),
    "magenta": ("uncertain", "conflict"),
}
_STYLES = {word: style for style, words in _COLOURS.items() for word in words}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with status 1


def console() -> Console:
    terminal = _Console(highlight=False)
    if not terminal.is_terminal:
        terminal.width = 10_000  # a pipe gets whole lines, for grep
    return terminal


def status(word: str) -> Text:
    return Text(plain(word), _STYLES.get(word, ""))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    cells = [[c if isinstance(c, Text) else Text(plain(c)) for c in row] for row in rows]
    out = console()
    widths = [max(len(h), *(row[i].cell_len for row in cells)) for i, h in enumerate(headings)]
    whole = _unwrapped_columns(widths, out.width)
    for index, heading in enumerate(headings):
        table.add_column(heading.upper(), overflow="fold", no_wrap=index in whole)
    for row in cells:
        table.add_row(*row)
    with out.capture() as capture:
        out.print(table)
    out.file.write("".join(f"{line.rstrip()}\n" for line in capture.get().splitlines()))


def _unwrapped_columns(widths: list[int], room: int) -> set[int]:
    """Returns the columns that fit without wrapping. The first has priority, because it holds the
    ids that people copy."""
    spare = room - sum(min(width, _MIN_COLUMN_WIDTH) + 2 for width in widths)
    whole = set()
    for index in sorted(range(len(widths)), key=lambda index: (index > 0, widths[index])):
        if (extra := max(0, widths[index] - _MIN_COLUMN_WIDTH)) <= spare:
            spare -= extra
            whole.add(index)
    return whole


def print_runs(runs: list[Run]) -> None:
    headings = ["run", "workflow", "state", "not covered", "first seen (utc)"]
    rows = [
        [
            run["run_id"],
            run["workflow"] or "-",
            _state(run),
            _gaps(run),
            short_time(run["created_at"]),
        ]
        for run in runs
    ]
    if console().width >= _WIDE_TERMINAL:
        print_table(headings, rows)
    else:
        print_table(["run", "state"], [line for run in runs for line in _two_lines(run)])
    if any(_is_provisional(run) for run in runs):
        console().print("* not settled: late spans may still change it", style="dim")


def print_verdicts(runs: list[Run]) -> None:
    out = console()
    for run in runs:
        title = plain(f"  {run['workflow'] or '-'}  {run['run_id']}")
        out.print(Text.assemble(status(run["state"]), title), soft_wrap=True)
        if run["state"] != "complete":
            out.print(Text(f"  {plain(run['explanation'])}"), soft_wrap=True)


def print_run(run: Run) -> None:
    settled = "settled" if run["settled"] else "not settled yet"
    verdict = Text.assemble(status(run["state"]), plain(f" ({run['reason']}), {settled}"))
    claim = (
        f"{run['claim']}, at {short_time(run['claimed_at'])} UTC" if run["claim"] else "none yet"
    )
    summary: list[Sequence[object]] = [
        ("run", run["run_id"]),
        ("workflow", run["workflow"] or "-"),
        ("verdict", verdict),
        ("why", run["explanation"]),
        ("claim", claim),
    ]
    if run["deadline"]:
        summary += [("deadline", f"{short_time(run['deadline'])} UTC")]
    if run["state"] in ("complete", "ready_to_finalize"):
        summary += [("assurance", run["assurance"])]
    if run["mode"] == "shadow":
        summary += [("mode", "shadow: it alerts nobody")]
    if run["repaired"]:
        summary += [("repaired", "it first ended with work missing")]
    context = run["context"] | {"models": ", ".join(run["context"]["models"])}
    summary += [(name.removesuffix("_id"), value) for name, value in context.items() if value]
    if run["labels"]:
        summary += [("labels", ", ".join(f"{k}={v}" for k, v in run["labels"].items()))]
    if run["trace_ids"]:
        summary += [("traces", first_few(run["trace_ids"]))]
    print_table(["", ""], summary)

    branches = sorted(run["branches"], key=lambda b: (b["status"] == "covered", not b["required"]))
    _section(
        ["branch", "owed", "status"],
        [
            (b["id"], "required" if b["required"] else "optional", _branch_status(b))
            for b in branches
        ],
    )
    items = [(b["id"], i) for b in branches for i in b.get("items", {}).get("uncovered", ())]
    _section(
        ["item not covered", "branch", "status"],
        [(item["id"] or "(unnamed)", name, status(item["status"])) for name, item in items],
    )
    covered = {b["id"] for b in branches if b["status"] == "covered"}
    receipts = sorted(run["receipts"], key=lambda r: (r["branch_id"] in covered, r["status"]))
    _section(
        ["receipt", "branch", "try", "status", "evidence", "time (utc)"], map(_receipt, receipts)
    )
    _section(
        ["bad fact", "about", "problem"],
        [
            (bad["id"], bad["about"], bad["problem"] + " (discarded)" * bad["discarded"])
            for bad in run["bad_facts"]
        ],
    )
    _section(["decided (utc)", "what", "by", "reason"], sorted(_decisions(run)))
    _section(
        ["history (utc)", "state", "reason"],
        [(short_time(c["at"]), status(c["state"]), c["reason"]) for c in run["history"]],
    )


def _section(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if all_rows := list(rows):
        console().print()
        print_table(headings, all_rows[:_ROWS_SHOWN])
        if len(all_rows) > _ROWS_SHOWN:
            console().print(f"and {len(all_rows) - _ROWS_SHOWN} more: see --json", style="dim")


def _branch_status(branch: dict[str, Any]) -> Text:
    items = branch.get("items")
    seen = " seen" if items and items.get("declared") is False else ""
    counts = f" ({items['covered']:,} of {items['total']:,} items{seen})" if items else ""
    return Text.assemble(status(branch["status"]), counts)


def _receipt(receipt: dict[str, Any]) -> Sequence[object]:
    error = plain(f" ({receipt['error_type']})") if receipt["error_type"] else ""
    evidence = "no digest"
    if digest := receipt["digest"]:
        evidence = f"{digest[:15]} {'verified' if receipt['verified'] else 'not verified'}"
    return (
        receipt["id"],
        receipt["branch_id"] + (f"[{receipt['item']}]" if receipt["item"] else ""),
        receipt["attempt"],
        "discarded" if receipt["discarded"] else Text.assemble(status(receipt["status"]), error),
        evidence,
        receipt["observed_at"][11:19],
    )


def _decisions(run: Run) -> list[tuple[str, str, str, str]]:
    revisions = [m for m in run["manifests"] if m["approved_by"]]
    decided = [(m, f"manifest version {m['version']}") for m in revisions]
    decided += [(r, f"discard {first_few(r['discard'])}") for r in run["resolutions"]]
    rows = [(short_time(d["at"]), what, d["approved_by"], d["reason"]) for d, what in decided]
    for event in run["events"]:
        if event["kind"] == "decline":
            note = "discarded" if event["discarded"] else f"id {event['id']}"
            rows.append(
                (short_time(event["at"]), f"decline {event['branch_id']}", event["by"], note)
            )
    for ack in run["acknowledgements"]:
        rows.append(
            (
                short_time(ack["at"]),
                f"close as {ack['disposition']}",
                ack["by"] or "-",
                ack["reason"],
            )
        )
    return rows


def _two_lines(run: Run) -> list[Sequence[object]]:
    about = f"  {run['workflow'] or '-'}, {short_time(run['created_at'])}"
    gaps = "" if _gaps(run) == "-" else f"lacks {_gaps(run)}"
    return [(run["run_id"], _state(run)), [Text(plain(text), "dim") for text in (about, gaps)]]


def _is_provisional(run: Run) -> bool:
    return not run["settled"] and run["state"] not in OPEN_STATES


def _state(run: Run) -> Text:
    return Text.assemble(
        status(run["state"]), "*" * _is_provisional(run), " (closed)" * run["acknowledged"]
    )


def _gaps(run: Run) -> str:
    gaps = [gap["id"] for gap in run["gaps"]]
    return first_few(gaps) or "-"


def first_few(items: list[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def short_time(timestamp: str) -> str:
    return timestamp[:19].replace("T", " ")
