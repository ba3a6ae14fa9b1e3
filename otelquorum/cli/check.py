import json
from collections import Counter
from itertools import islice
from pathlib import Path

import click

from otelquorum.api.views import summary
from otelquorum.cli.terminal import Unusable, config_option, json_option
from otelquorum.ingest.scan import Harvest
from otelquorum.offline.court import Court
from otelquorum.offline.junit import write_junit
from otelquorum.offline.trace_files import BadTraceFile, read_traces
from otelquorum.quorum.states import State
from otelquorum.refusals import CannotStart, DatabaseDown
from otelquorum.settings import load_rules

_RUNS_SHOWN = 100


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@config_option
@json_option
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE", help="Write JUnit XML.")
def check(files: tuple[str, ...], config: Path | None, as_json: bool, junit: Path | None) -> None:
    """Judge the runs in files of OTLP spans, with no daemon.

    A file is JSON lines, one JSON document or protobuf, perhaps gzipped; - is standard input.
    Exits 0 if every run is complete, 1 if any is not, and 2 for bad input or no run.
    """
    try:
        settings = load_rules(config)
        with Court(settings) as court:
            problem = _hear(court, files)
            states = Counter(run.verdict.state for run in court.runs())
            problem = problem or ("" if states else _no_run(court, bool(settings.workflows)))
            failures = states.total() - states["complete"]
            if junit:
                with junit.open("w", encoding="utf-8") as file:
                    write_junit(file, court.runs(), states.total(), failures, problem)
            if states:
                _print_json(court) if as_json else _print_table(court, states)
    except (CannotStart, DatabaseDown, OSError) as error:
        raise Unusable(str(error)) from None
    if problem:
        raise Unusable(problem)
    raise SystemExit(1 if failures else 0)


def _hear(court: Court, files: tuple[str, ...]) -> str:
    """Gives what is wrong with the input. The runs in the part that was read are still shown."""
    problem = ""
    try:
        for name in files:
            before = court.spans
            read_traces(name, court.hear)
            if court.spans == before and len(files) > 1:  # a job's traces are lost
                raise BadTraceFile(f"{name}: it holds no span")
    except BadTraceFile as error:
        problem = str(error)
    court.close_hearing()
    if court.problems and not problem:
        problem = f"rejected {Harvest(problems=court.problems).rejections().message}"
    return problem


def _no_run(court: Court, has_policy: bool) -> str:
    advice = "`otelquorum policy check` shows what matched" if has_policy else "give a --config"
    return f"no run was found in {court.spans:,} spans: {advice}"


def _print_json(court: Court) -> None:
    """One run at a time, because a large file has more than memory should hold."""
    separator = '{"runs": [\n'
    for run in court.runs():
        click.echo(separator + json.dumps(summary(run)), nl=False)
        separator = ",\n"
    click.echo('\n], "next": null}')


def _print_table(court: Court, states: Counter[State]) -> None:
    from otelquorum.cli import tables

    is_short = states.total() <= _RUNS_SHOWN
    worth_showing = (run for run in court.runs() if is_short or run.verdict.state != "complete")
    tables.print_verdicts([dict(summary(run)) for run in islice(worth_showing, _RUNS_SHOWN)][::-1])
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    more = "" if is_short else f" (above: up to {_RUNS_SHOWN} that are not complete)"
    click.echo(f"{states.total():,} run{'s' * (states.total() > 1)}: {counts}{more}")
