"""The model's part in choosing: a coordinator names a specialist, which fills in one tool."""

import json
from typing import NamedTuple

from otelquorum.investigate.llm.client import record, schema_of
from otelquorum.investigate.sources.inventory import closest
from otelquorum.investigate.state import Case
from otelquorum.investigate.tools.base import ANY, Choices, Tool
from otelquorum.investigate.tools.internal import Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import Traces
from otelquorum.investigate.tools.written import Panel, Runbook

MOST_OFFERED = 60


class Specialist(NamedTuple):
    mandate: str
    tools: tuple[type[Tool], ...]


SPECIALISTS = {
    "logs": Specialist("log lines: how many, which errors, what was logged", (Logs,)),
    "metrics": Specialist("rates, failed requests, latency, and other metrics", (Requests, Metric)),
    "traces": Specialist("traces and spans: failed, slow, or how many", (Traces,)),
    "panels": Specialist("what a dashboard's panel shows", (Panel,)),
    "documents": Specialist("what the runbooks say to do", (Runbook,)),
    "runs": Specialist("agents' runs and their verdicts, and who calls whom", (Runs, Traffic)),
}


async def consult(case: Case, brief: str) -> list[Tool]:
    """At most two calls to the model, for at most one tool."""
    if not case.adviser.is_present:
        return []
    able = {name: each.mandate for name, each in SPECIALISTS.items() if _usable(case, each)}
    mandates = "\n".join(f"- {name}: {mandate}" for name, mandate in able.items())
    task = f"Choose the specialist who can best answer the question.\n{mandates}"
    name = await case.adviser.pick(task, brief, list(able)) if len(able) > 1 else None
    name = name or (next(iter(able)) if len(able) == 1 else None)
    return await _specialist(case, SPECIALISTS[name], brief) if name else []


def _usable(case: Case, specialist: Specialist) -> dict[str, type[Tool]]:
    return {t.__name__.lower(): t for t in specialist.tools if all(t.choices(case).values())}


async def _specialist(case: Case, specialist: Specialist, brief: str) -> list[Tool]:
    tools = _usable(case, specialist)
    offers = {name: _offered(tool.choices(case), brief) for name, tool in tools.items()}
    task = f"Choose a tool and its values to answer the question. {ANY} leaves a field open.\n"
    task += "\n".join(
        f"- {name}: {tools[name].__doc__} {json.dumps(each, ensure_ascii=False)}"
        for name, each in offers.items()
    )
    shapes = [schema_of({"tool": [name], **each}) for name, each in offers.items()]
    reply = await case.adviser.reply(task, brief, record({"call": {"anyOf": shapes}}))
    if not reply:
        return []
    try:
        values = dict(reply["call"])
        call = tools[values.pop("tool")](**values)
        if call.is_valid(case):  # a schema is only a request
            return [call]
    except (LookupError, TypeError, ValueError):
        pass
    case.adviser.refuse()
    return []


def _offered(choices: Choices, brief: str) -> Choices:
    return {
        name: values
        if len(values) <= MOST_OFFERED
        else closest(f"{brief} {ANY}", values)[:MOST_OFFERED]
        for name, values in choices.items()
    }
