"""The shipped policy, on the spans that Claude Code 2.1.358 sent with a scripted model."""

import gzip
from pathlib import Path

from otelquorum.common.yaml_loader import read_document
from otelquorum.offline.evaluator import OfflineEvaluator
from otelquorum.otlp import decode_json
from otelquorum.settings import Settings
from tests.support.helpers import ROOT

FOLDER = Path(__file__).with_name("recorded") / "claude"
GOOD = ("complete", "quorum_met")
SKIPPED = ("false_complete", "missing_required")
FAILED = ("incomplete", "required_failed")
STALE = ("unverified", "stale")
# A recording, with any replacements in its text, and the ending of each of its turns.
CASES = {
    **{(name,): {GOOD} for name in ("ok", "question", "retried", "block")},
    **{(name,): {GOOD} for name in ("subagent", "subagent_bg", "sub_block")},
    ("plan_open",): {GOOD},  # its spans do not show the plan
    ("skipped",): {SKIPPED},
    **{(name,): {FAILED} for name in ("failed", "failed_long", "piped")},
    **{(name,): {STALE} for name in ("stale", "stale_shell")},
    ("ok", "pytest -q", "cd . && python -m pytest 2>&1 | tail"): {GOOD},
    ("ok", '"pytest', '"timeout 60 pytest'): {GOOD},
    ("ok", '"pytest', '"PYTHONPATH=src pytest'): {GOOD},
    ("ok", '"pytest', r'"cd src\npytest'): {GOOD},
    ("failed", '"pytest', '"timeout 60 pytest'): {FAILED},
    ("ok", '"tool.output"', '"no content"'): {GOOD},
    ("ok", '"pytest', '"pip install pytest'): {SKIPPED},
    ("ok", "pytest -q", "sed -i s/x/y/ calc.py && pytest test_calc.py"): {STALE},  # order unknown
    ("skipped", "calc.py", "NOTES.md"): {GOOD},
    ("piped", '"tool.output"', '"no content"'): {("unverified", "not_verified")},
}


def test_skipped_failed_and_stale_tests_are_caught_and_good_turns_are_not():
    settings = Settings.model_validate(read_document(ROOT / "examples/claude_code.yaml"))
    with OfflineEvaluator(settings) as evaluator:
        for number, (name, *change) in enumerate(CASES, 16):
            text = gzip.decompress((FOLDER / f"{name}.spans.jsonl.gz").read_bytes()).decode()
            # Each case's trace ids start with its number.
            first, *rest = (text.replace(*change) if change else text).split('"traceId":"')
            text = f'"traceId":"{number:x}'.join([first, *(part[2:] for part in rest)])
            for line in text.splitlines():
                evaluator.ingest(decode_json.decode(line.encode()))
        evaluator.finish()
        found = {case: set() for case in CASES}
        for verdict in (run.verdict for run in evaluator.runs()):
            case = list(CASES)[int(verdict.trace_ids[0][:2], 16) - 16]
            found[case].add((verdict.state, verdict.reason))
    assert found == CASES
