"""Lets the model choose a query in two small calls: first a group of tools, then one tool and its
values."""

import json
from typing import NamedTuple

from otelquorum.investigate.llm.client import record, schema_of
from otelquorum.investigate.sources.inventory import closest
from otelquorum.investigate.state import InvestigationState
from otelquorum.investigate.tools.base import ANY, Choices, Tool
from otelquorum.investigate.tools.documents import Panel, Runbook
from otelquorum.investigate.tools.internal import Runs, Traffic
from otelquorum.investigate.tools.logs import Logs
from otelquorum.investigate.tools.metrics import Metric, Requests
from otelquorum.investigate.tools.traces import Traces

MAX_CHOICES = 60


class ToolGroup(NamedTuple):
    """Tools that read one kind of data, and the description that the model sees."""

    description: str
    tools: tuple[type[Tool], ...]


TOOL_GROUPS = {
    "logs": ToolGroup("log lines: how many, which errors, what was logged", (Logs,)),
    "metrics": ToolGroup("rates, failed requests, latency, and other metrics", (Requests, Metric)),
    "traces": ToolGroup("traces and spans: failed, slow, or how many", (Traces,)),
    "panels": ToolGroup("what a dashboard's panel shows", (Panel,)),
    "documents": ToolGroup("what the runbooks say to do", (Runbook,)),
    "runs": ToolGroup("agents' runs and their verdicts, and who calls whom", (Runs, Traffic)),
}


async def select_tool(state: InvestigationState, prompt: str) -> list[Tool]:
    """Returns the one tool that the model chose, or none. It makes at most two model calls."""
    if not state.llm.is_available:
        return []
    usable = {name: each.description for name, each in TOOL_GROUPS.items() if _usable(state, each)}
    descriptions = "\n".join(f"- {name}: {description}" for name, description in usable.items())
    task = f"Choose the specialist who can best answer the question.\n{descriptions}"
    name = await state.llm.pick(task, prompt, list(usable)) if len(usable) > 1 else None
    name = name or (next(iter(usable)) if len(usable) == 1 else None)
    return await _fill_in_tool(state, TOOL_GROUPS[name], prompt) if name else []


def _usable(state: InvestigationState, group: ToolGroup) -> dict[str, type[Tool]]:
    return {t.__name__.lower(): t for t in group.tools if all(t.choices(state).values())}


async def _fill_in_tool(state: InvestigationState, group: ToolGroup, prompt: str) -> list[Tool]:
    tools = _usable(state, group)
    offers = {name: _offered(tool.choices(state), prompt) for name, tool in tools.items()}
    task = f"Choose a tool and its values to answer the question. {ANY} leaves a field open.\n"
    task += "\n".join(
        f"- {name}: {tools[name].__doc__} {json.dumps(each, ensure_ascii=False)}"
        for name, each in offers.items()
    )
    shapes = [schema_of({"tool": [name], **each}) for name, each in offers.items()]
    reply = await state.llm.reply(task, prompt, record({"call": {"anyOf": shapes}}))
    if not reply:
        return []
    try:
        values = dict(reply["call"])
        call = tools[values.pop("tool")](**values)
        if call.is_valid(state):  # a model may ignore the schema
            return [call]
    except (LookupError, TypeError, ValueError):
        pass
    state.llm.refuse()
    return []


def _offered(choices: Choices, prompt: str) -> Choices:
    """Cuts each long list of values to those closest to the prompt."""
    return {
        name: values
        if len(values) <= MAX_CHOICES
        else closest(f"{prompt} {ANY}", values)[:MAX_CHOICES]
        for name, values in choices.items()
    }
