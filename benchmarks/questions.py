"""Scores the investigator on the lab's five faults and twenty questions.

python -m benchmarks.questions [--model-url URL --model-name NAME]
"""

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


def _outcome(lab: RecordedLab, daemon: Any, entry: dict[str, str]) -> str:
    """Only the first query counts."""
    report = ask_reference(lab, daemon, entry)
    if not report["facts"]:
        return "refused"
    return "right" if matches_reference(lab, entry, report["facts"][0]) else "WRONG"


@click.command()
@click.option("--model-url", help="Of an OpenAI-compatible server.")
@click.option("--model-name", default="local")
def main(model_url: str | None, model_name: str) -> None:
    outcomes = Counter[str]()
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
                    for setup in list(daemons)[1:]:
                        outcome = _outcome(lab, daemons[setup], each)
                        outcomes[f"{setup}{name}: {outcome}"] += 1
                        click.echo(f"  {each['question']} ({setup}): {outcome}")
    for name, count in sorted(outcomes.items()):
        click.echo(f"{name}, {count} of {len(QUESTIONS)}")


if __name__ == "__main__":
    main()
