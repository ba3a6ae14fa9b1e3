"""The model, if there is one: it picks among given values, within a cap on calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

Schema = dict[str, Any]
Ask = Callable[[str, str, Schema], Awaitable[dict[str, Any]]]


class NoAdvice(Exception):
    def __init__(self, cause: str, is_lasting: bool) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting


class Adviser:
    def __init__(self, ask: Ask | None = None, most_calls: int = 0) -> None:
        self._ask, self._most_calls = ask, most_calls
        self.calls = 0
        self.troubles: list[str] = []

    @property
    def is_present(self) -> bool:
        return self._ask is not None

    async def reply(self, task: str, given: str, schema: Schema, spare: int = 1) -> dict[str, Any]:
        """Empty if there is no usable reply. `spare` calls are kept for the answer's wording."""
        if self._ask is None:
            return {}
        if self.calls + spare >= self._most_calls:
            self.note(f"The cap of {self._most_calls} model calls left the rest to code.")
            return {}
        self.calls += 1
        try:
            return await self._ask(task, given, schema)
        except NoAdvice as error:
            self.note(f"The model {error}, so code chose instead.")
            if error.is_lasting:
                self._ask = None
            return {}

    async def pick(self, task: str, given: str, options: Sequence[str]) -> str | None:
        reply = await self.reply(task, given, schema_of({"choice": options}))
        if reply and reply.get("choice") not in options:
            self.refuse()
            return None
        return reply.get("choice")

    def refuse(self) -> None:
        self.note("The model chose something that was not on offer, and was ignored.")

    def note(self, trouble: str) -> None:
        if trouble not in self.troubles:
            self.troubles.append(trouble)


def schema_of(choices: Mapping[str, Sequence[str]]) -> Schema:
    return record({key: {"type": "string", "enum": list(each)} for key, each in choices.items()})


def record(properties: Mapping[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }
