"""Shared by the hand-written tool loops: the loop itself, the tools' schema and the stories."""

import vendors
from opentelemetry import trace

SCHEMA = {
    "type": "object",
    "properties": {"component": {"type": "string"}},
    "required": ["component"],
    "additionalProperties": False,
}
HOW = vendors.HOW | {
    "swallowed": "The tool raises; the loop gives the error to the model, which answers.",
    "retried": "The tool raises; the loop gives the error to the model, which calls it again.",
    "step_limit": "The loop's `for` runs out after 3 steps, and the function returns None.",
}


def plain_span():
    return trace.get_tracer("release-bot").start_as_current_span("release_review")


async def loop(run, ask, tell):
    """`ask()` returns the model's text and its (id, tool) calls; `tell()` takes their results."""
    for _ in range(3 if run.kind == "step_limit" else 10):
        text, calls = await ask()
        if not calls:
            return text
        results = []
        for call_id, name in calls:
            try:
                results.append((call_id, vendors.as_text(await run.work(name)), False))
            except RuntimeError as error:
                results.append((call_id, str(error), True))
        tell(results)
    return None
