"""Faults under load, and then the database held against the model."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from otelquorum.store.database import Database
from tests.campaign.exporter import deliver
from tests.campaign.model import LATE, invent
from tests.campaign.target import LAG, MAX_HOLD, SETTLE
from tests.support.helpers import eventually

_RUNS_PER_WAVE = 50
_BREACHES = ("facts lost", "wrong verdicts", "not counted", "miscounted", "false alarms", "crashes")


def campaign(target, kills, runs, seed, calm_seconds=6 * SETTLE):
    """Gives the figures, and examples of each kind of breach. The seed fixes the runs and the
    faults, but not where a fault strikes."""
    chance, figures, waves = random.Random(seed), Counter(runs=0, kills=kills), []

    def wave(number):
        own = random.Random(f"{seed}/{number}")
        made = [invent(f"run-{number}-{n}", own) for n in range(_RUNS_PER_WAVE)]
        sent = [pair for _, spans in made for pair in spans]
        late = late_exporters.submit(delayed, [each for each in sent if each[0] == LATE], number)
        delivery = deliver(target, [each for each in sent if each[0] != LATE], own)
        return [run for run, _ in made], delivery, late

    def delayed(sent, number):
        time.sleep(LAG)
        return deliver(target, sent, random.Random(f"{seed}/{number}/late"))

    with ThreadPoolExecutor(512) as late_exporters, ThreadPoolExecutor(8) as exporters:
        for kill in range(1, kills + 1):
            while len(waves) * _RUNS_PER_WAVE < runs * kill / kills:
                waves.append(exporters.submit(wave, len(waves)))
            if kill % 2:
                fault = target.faults[kill // 2 % len(target.faults)]
                figures[fault.__name__.replace("_", " ")] += 1
                fault(chance.uniform(0.5, 4.5))
            time.sleep(chance.uniform(0.1, 1.2))
            target.kill()
        # A restart holds every verdict for a while, so the late service is only tested now.
        for _ in range(calm_seconds):
            waves.append(exporters.submit(wave, len(waves)))
            time.sleep(1)
    results = (each.result() for each in waves)
    sent = [(runs, prompt, late.result()) for runs, prompt, late in results]
    eventually(lambda: time.sleep(1) or _has_settled(target), 60 + 3 * MAX_HOLD)
    breaches = _check(target, sent, figures)
    return figures, breaches


def _has_settled(target):
    with closing(Database(target.url)) as database, database.read() as stored:
        due = stored.next_due()
    return not (due.review or due.inbox or due.derivation)


def _check(target, sent, figures):
    breaches, counts = {name: [] for name in _BREACHES}, Counter()
    with closing(Database(target.url)) as database, database.read() as stored:
        for runs, *deliveries in sent:
            seconds, retries, cuts = zip(*deliveries, strict=True)
            figures.update(runs=len(runs), retries=sum(retries))
            figures["cut connections"] += sum(cuts)
            # A verdict may settle on part of its facts only if the rest are this late.
            is_late = max(seconds) > (MAX_HOLD - LAG if any(retries) else SETTLE)
            for run in runs:
                row, state = stored.run(run.id), run.ending[0]
                if not row or run.facts not in (None, len(stored.facts(row))):
                    breaches["facts lost"].append(run)
                    continue
                if (row.verdict.state, row.verdict.reason) != run.ending:
                    breaches["wrong verdicts"].append((run, row.verdict.explanation))
                # A later parent's alarm is stored under its own prefix.
                counts_of_run = [
                    s for name, _, s in row.counted if name.split("/")[-1] == "verdicts"
                ]
                counted = set(counts_of_run)
                if state not in counted:
                    breaches["not counted"].append(run)
                elif len(counts_of_run) > len(counted):
                    breaches["miscounted"].append((run, row.counted))
                if early := counted - {state}:
                    figures["settled before their facts, past max_hold"] += is_late
                    breaches["false alarms"] += [] if is_late else [(run, early, deliveries)]
                counts.update(("verdicts_total", each) for each in counts_of_run)
                counts["runs", state] += 1
    for metric in ("verdicts_total", "runs"):
        counts[metric, None] = sum(n for (name, _), n in counts.items() if name == metric)
    for (metric, state), expected in counts.items():
        found = target.daemon.metric(metric, **{"state": state} if state else {})
        if found != expected:
            breaches["miscounted"].append((metric, state, found, expected))
    logs = target.folder.glob("daemon-*.log")
    breaches["crashes"] = [text for log in logs if "Traceback" in (text := log.read_text())]
    return breaches
