"""One investigator for each lead, side by side, and then one round of rebuttal."""

import asyncio

from otelquorum.investigate.state import Case, Lead
from otelquorum.investigate.steps.execute import execute
from otelquorum.investigate.steps.plan import advised, scrutiny
from otelquorum.investigate.steps.score import nearest_heard, signals, weigh


def silent_chain(case: Case) -> list[str]:
    heard = signals(case)
    silent = [lead.node for lead in _standing(case) if lead.kind == "silent" and not lead.ranked]
    links = [
        (feeder, node)
        for node in silent
        for feeder in nearest_heard(case, node, heard, upstream=True)
        if feeder in silent
    ]
    return list(dict.fromkeys(node for link in links for node in link))


async def convene(case: Case) -> None:
    async def investigator(lead: Lead) -> None:
        await execute(case, [*scrutiny(case, lead), *await advised(case, lead)])

    await asyncio.gather(*map(investigator, _standing(case)))
    weigh(case)
    rebut(case)


def rebut(case: Case) -> None:
    """Silence travels downstream, and errors and latency travel back to callers. A lead falls if
    a rival accounts for it in that way. Separate faults both stand."""
    heard, standing = signals(case), {lead.node: lead for lead in _standing(case)}
    for lead in standing.values():
        if lead.ranked:
            continue
        is_silent = lead.kind == "silent"
        for node in nearest_heard(case, lead.node, heard, upstream=is_silent):
            rival = standing.get(node)
            is_able = rival and (rival.kind == "silent" or not is_silent)
            if is_able and lead.node not in _explainers(standing, node):
                lead.explained_by = node
                case.tell(f"Rebuttal: {node} accounts for {lead.node}")
                break
    weigh(case)


def _explainers(leads: dict[str, Lead], node: str | None) -> list[str]:
    """So that the leads of a cycle do not all explain each other away."""
    return [node, *_explainers(leads, leads[node].explained_by)] if node else []


def _standing(case: Case) -> list[Lead]:
    return [lead for lead in case.leads if lead.status == "supported"]
