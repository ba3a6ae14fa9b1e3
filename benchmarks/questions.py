"""Scores the investigator on the lab's five faults and twenty questions.

python -m benchmarks.questions [--model-url URL --model-name NAME]
"""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from lab.faults import FAULTS
from otelquorum.common.yaml_loader import read_document
from tests.investigate.recorded_lab import LAB, RecordedLab
from tests.investigate.reference_queries import QUESTIONS, ask_reference, matches_reference

WHY = "why is nothing reaching MongoDB?"
_REWORDED = read_document(LAB / "reworded.yaml")


def _fault(lab: RecordedLab, daemons: dict[str, Any]) -> Iterator[str]:
    for name, daemon in daemons.items():
        began = time.monotonic()
        report = lab.ask(daemon, WHY)
        seconds, verdict = time.monotonic() - began, report["cause"] == lab.cause
        yield (
            f"  {name}: {'right' if verdict else 'WRONG'} in {seconds:.2f} s, confidence "
            f"{report['confidence']}, {report['model_calls']} model calls"
        )


def _scores(lab: RecordedLab, daemon: Any, entry: dict[str, str]) -> tuple[dict[str, bool], int]:
    """Only a chooser's first query counts. One that both chose is the model's."""
    report, scores = ask_reference(lab, daemon, entry), {}
    for chooser in ("code", "model"):
        facts = [fact for fact in report["facts"] if fact["chosen_by"] == chooser]
        scores[chooser] = bool(facts) and matches_reference(lab, entry, facts[0])
    click.echo(f"  {entry['question']} {scores} {[f['query'] for f in report['facts']][:2]}")
    return scores, report["model_calls"]


@click.command()
@click.option("--model-url", help="Of an OpenAI-compatible server.")
@click.option("--model-name", default="local")
def main(model_url: str | None, model_name: str) -> None:
    right, calls = Counter[str](), []
    for fault in (*FAULTS, "healthy"):
        click.echo(fault)
        with tempfile.TemporaryDirectory() as folder, RecordedLab(fault, Path(folder)) as lab:
            daemons = {"graph alone": lab.daemon(), "backends": lab.full}
            if model_url:
                model = {"name": model_name, "url": model_url, "timeout": "2m"}
                daemons["backends and model"] = lab.daemon(model=model, **lab.settings())
            for line in _fault(lab, daemons):
                click.echo(line)
            for entry, reworded in zip(QUESTIONS, _REWORDED, strict=True):
                if entry["fault"] != fault:
                    continue
                for name, each in (("", entry), (", reworded", entry | {"question": reworded})):
                    right[f"no model{name}"] += _scores(lab, lab.full, each)[0]["code"]
                    if model_url:
                        scores, spent = _scores(lab, daemons["backends and model"], each)
                        right[f"the model's own choice{name}"] += scores["model"]
                        right[f"the model's or code's{name}"] += any(scores.values())
                        calls.append(spent)
    for name, count in right.items():
        click.echo(f"{name}: {count} of {len(QUESTIONS)}")
    if calls:
        click.echo(f"model calls a question: {statistics.mean(calls):.1f}, at most {max(calls)}")


if __name__ == "__main__":
    main()
