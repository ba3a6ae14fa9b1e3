"""`otelquorum check`: judges files of spans offline."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import click

from otelquorum.api.responses import summary
from otelquorum.cli.terminal import NoVerdict, config_option, json_option
from otelquorum.common.errors import DatabaseDown, StartupError
from otelquorum.ingest.extract import ExportResult
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.offline.junit import write_junit
from otelquorum.offline.trace_files import BadTraceFile, read_traces
from otelquorum.quorum.states import State
from otelquorum.server.memory import tune_garbage_collector
from otelquorum.settings import load_file_settings

_RUNS_SHOWN = 100


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@config_option
@json_option
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE", help="Write JUnit XML.")
def check(files: tuple[str, ...], config: Path | None, as_json: bool, junit: Path | None) -> None:
    """Judge the runs in trace files, with no daemon.

    It reads OTLP, Jaeger, Zipkin, Tempo, Langfuse, Phoenix and console output, also gzipped.
    The name - is standard input.
    Exits 0 if every run is complete, 1 if any is not, and 2 for bad input or no run.
    """
    tune_garbage_collector()
    try:
        settings = load_file_settings(config)
        with OfflineEvaluator(settings) as evaluator:
            problem = _ingest_files(evaluator, files)
            states = Counter(run.verdict.state for run in evaluator.runs())
            problem = problem or (
                "" if states else _no_run_message(evaluator, bool(settings.workflows))
            )
            failures = states.total() - states["complete"]
            if junit:
                with junit.open("w", encoding="utf-8") as file:
                    write_junit(file, evaluator.runs(), states.total(), failures, problem)
            if states:
                _print_json(evaluator) if as_json else _print_table(evaluator, states)
    except BrokenPipeError:
        raise
    except (StartupError, DatabaseDown, OSError) as error:
        raise NoVerdict(str(error)) from None
    if problem:
        raise NoVerdict(problem)
    raise SystemExit(1 if failures else 0)


def _ingest_files(evaluator: OfflineEvaluator, files: tuple[str, ...]) -> str:
    """Ingests the files, and returns the input error or "". Runs read before an error are kept."""
    problem = ""
    try:
        for name in files:
            before = evaluator.spans
            read_traces(name, evaluator.ingest)
            if evaluator.spans == before and len(files) > 1:  # a job's traces are lost
                raise BadTraceFile(f"{name}: it holds no span")
    except BadTraceFile as error:
        problem = str(error)
    evaluator.finish()
    if evaluator.problems and not problem:
        problem = f"rejected {ExportResult(problems=evaluator.problems).rejections().message}"
    return problem


def _no_run_message(evaluator: OfflineEvaluator, has_policy: bool) -> str:
    if not evaluator.spans:
        return "no run was found: the input holds no span"
    advice = "`otelquorum policy check` shows what matched" if has_policy else "give a --config"
    return f"no run was found in {evaluator.spans:,} spans: {advice}"


def _print_json(evaluator: OfflineEvaluator) -> None:
    """Streams the runs as JSON, because a large file's runs may not fit in memory."""
    separator = '{"runs": [\n'
    for run in evaluator.runs():
        click.echo(separator + json.dumps(summary(run)), nl=False)
        separator = ",\n"
    click.echo('\n], "next": null}')


def _print_table(evaluator: OfflineEvaluator, states: Counter[State]) -> None:
    from otelquorum.cli import tables

    is_short = states.total() <= _RUNS_SHOWN
    worth_showing = (run for run in evaluator.runs() if is_short or run.verdict.state != "complete")
    tables.print_verdicts([dict(summary(run)) for run in islice(worth_showing, _RUNS_SHOWN)][::-1])
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    more = "" if is_short else f" (above: up to {_RUNS_SHOWN} that are not complete)"
    click.echo(f"{states.total():,} run{'s' * (states.total() > 1)}: {counts}{more}")
