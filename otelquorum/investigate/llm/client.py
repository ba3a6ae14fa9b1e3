"""Calls the optional language model, within one investigation's limit on calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

Schema = dict[str, Any]
CompleteFn = Callable[[str, str, Schema], Awaitable[dict[str, Any]]]


class LlmError(Exception):
    """A model call failed. After a permanent failure, the investigation calls it no more."""

    def __init__(self, cause: str, is_permanent: bool) -> None:
        super().__init__(cause)
        self.is_permanent = is_permanent


class LlmClient:
    """One investigation's access to the model. With no model, every reply is empty."""

    def __init__(self, ask: CompleteFn | None = None, max_calls: int = 0) -> None:
        self._ask, self._max_calls = ask, max_calls
        self.calls = 0
        self.problems: list[str] = []

    @property
    def is_available(self) -> bool:
        return self._ask is not None

    async def reply(
        self, task: str, given: str, schema: Schema, reserved: int = 1
    ) -> dict[str, Any]:
        """Returns the model's reply, or `{}` if there is no usable one. `reserved` calls are kept
        back for translating the answer."""
        if self._ask is None:
            return {}
        if self.calls + reserved >= self._max_calls:
            self.note(f"The cap of {self._max_calls} model calls left the rest to code.")
            return {}
        self.calls += 1
        try:
            return await self._ask(task, given, schema)
        except LlmError as error:
            self.note(f"The model {error}, so code chose instead.")
            if error.is_permanent:
                self._ask = None
            return {}

    async def pick(self, task: str, given: str, options: Sequence[str]) -> str | None:
        """Asks the model to choose one of the options."""
        reply = await self.reply(task, given, schema_of({"choice": options}))
        if reply and reply.get("choice") not in options:
            self.refuse()
            return None
        return reply.get("choice")

    def refuse(self) -> None:
        self.note("The model chose something that was not on offer, and was ignored.")

    def note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def schema_of(choices: Mapping[str, Sequence[str]]) -> Schema:
    """Returns the JSON Schema of an object whose fields each take one of the listed values."""
    return record({key: {"type": "string", "enum": list(each)} for key, each in choices.items()})


def record(properties: Mapping[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }
