"""Translates the answer into the question's language. A translation that changes a name or a number
is discarded."""

import json
import re

from otelquorum.investigate.llm.client import record
from otelquorum.investigate.question.parse import unquoted, words
from otelquorum.investigate.state import InvestigationState

_ENGLISH = (
    "the why what which how who are did does show find there with from nothing failing slow down"
)
_TASK = (
    "Translate `answer` into the language of `question`. Add nothing. Keep every number, and "
    "every name such as service:store, exactly as it is."
)


def is_english(text: str) -> bool:
    return not set(_ENGLISH.split()).isdisjoint(words(unquoted(text)))


async def translated(state: InvestigationState, answer: str) -> str | None:
    question = state.asked.question
    if not question or is_english(question):
        return None
    given = json.dumps({"question": question, "answer": answer}, ensure_ascii=False)
    reply = await state.llm.reply(_TASK, given, record({"text": {"type": "string"}}), reserved=0)
    text = reply.get("text")
    if isinstance(text, str) and _preserves_facts(state, text.strip(), answer):
        return text.strip()
    if reply:
        state.llm.note("The model's translation changed a name or a number, and was dropped.")
    return None


def _preserves_facts(state: InvestigationState, text: str, answer: str) -> bool:
    def fingerprint(text: str) -> tuple[object, ...]:
        """What must not change. The order of nodes matters, because the first is the cause."""
        numbers = sorted(re.findall(r"\d+", text))
        return state.inventory.mentioned(text), numbers, text.count("://"), text.count("www.")

    return (
        0 < len(text) <= 3 * len(answer)
        and text.isprintable()
        and fingerprint(text) == fingerprint(answer)
    )
