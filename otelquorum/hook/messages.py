"""The hook's replies: a reason for the model to go on, or a message for the user."""

from otelquorum.common.sanitize import plain
from otelquorum.hook.state import Result, Turn

Reply = dict[str, str]

PLAN = "agent:plan"  # the branch that stands for the agent's own plan
BLOCK_HEADING = "otelquorum: this work is not finished."

_ITEMS_SHOWN = 10
_OUTPUTS_SHOWN = 3


def block(turn: Turn, gaps: list[str], results: dict[str, Result]) -> Reply:
    lines = [BLOCK_HEADING]
    for number, name in enumerate(gaps):
        lines.append(f"- {_describe(name, turn, results)}")
        if name == PLAN:
            lines.append("  Do them and mark them done, or remove those that no longer apply.")
        elif results[name].output and number < _OUTPUTS_SHOWN:
            lines.append("  The end of its output:")
            lines += (f"  | {line}" for line in results[name].output.split("\n"))
    lines.append(
        "Fix this without weakening a check, and then finish. If you cannot, say so plainly. "
        f"(Reminder {turn.blocks} of {turn.options.max_blocks}.)"
    )
    return {"decision": "block", "reason": "\n".join(lines)}


def unverified(turn: Turn, gaps: list[str], results: dict[str, Result]) -> Reply:
    causes = " ".join(_describe(name, turn, results) for name in gaps)
    times = "once" if turn.blocks == 1 else f"{turn.blocks} times"
    sent_back = f" The agent was sent back {times}." if turn.blocks else ""
    return _tell(f"this work is unverified. {causes}{sent_back}")


def error(cause: str) -> Reply:
    return _tell(f"the hook failed, so this work is unverified: {plain(cause)}")


def subagent_running() -> Reply:
    return _tell("a sub-agent is still running, so the checks wait for the end of the next turn.")


def _tell(text: str) -> Reply:
    return {"systemMessage": f"otelquorum: {text}"}


def _describe(name: str, turn: Turn, results: dict[str, Result]) -> str:
    if name == PLAN:
        items = list(turn.open_items.values())
        more = f" and {len(items) - _ITEMS_SHOWN} more" if len(items) > _ITEMS_SHOWN else ""
        return f"The plan has open items: {', '.join(map(repr, items[:_ITEMS_SHOWN]))}{more}."
    from otelquorum.hook.masking import masked  # slow to load

    verb = "failed" if results[name].status == "failed" else "did not finish"
    command = plain(masked(turn.options.checks[name]))
    return f"The check {name!r} {verb}: `{command}` {results[name].detail}."
