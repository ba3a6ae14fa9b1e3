"""The answer in the asker's language. A translation that changes a name or a figure is dropped."""

import json
import re

from otelquorum.investigate.llm.client import record
from otelquorum.investigate.question.parse import unquoted, words
from otelquorum.investigate.state import Case

_ENGLISH = (
    "the why what which how who are did does show find there with from nothing failing slow down"
)
_TASK = (
    "Translate `answer` into the language of `question`. Add nothing. Keep every figure, and "
    "every name such as service:store, exactly as it is."
)


async def translated(case: Case, answer: str) -> str | None:
    question = case.asked.question
    if not question or set(_ENGLISH.split()) & set(words(unquoted(question))):
        return None
    given = json.dumps({"question": question, "answer": answer}, ensure_ascii=False)
    reply = await case.adviser.reply(_TASK, given, record({"text": {"type": "string"}}), spare=0)
    text = reply.get("text")
    if isinstance(text, str) and _is_faithful(case, text.strip(), answer):
        return text.strip()
    if reply:
        case.adviser.note("The model's translation changed a name or a figure, and was dropped.")
    return None


def _is_faithful(case: Case, text: str, answer: str) -> bool:
    def marks(text: str) -> tuple[object, ...]:
        """The nodes keep their order, since the first is the one that is blamed."""
        figures = sorted(re.findall(r"\d+", text))
        return case.inventory.mentioned(text), figures, text.count("://"), text.count("www.")

    return 0 < len(text) <= 3 * len(answer) and text.isprintable() and marks(text) == marks(answer)
