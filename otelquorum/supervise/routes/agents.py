"""HTTP routes for agents' status, transcripts and permission requests, and the chat with the
lead."""

import time
from collections.abc import Collection
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query
from pydantic import AfterValidator, StrictBool, model_validator
from typing_extensions import TypedDict

from otelquorum.api.auth import CurrentCaller
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.errors import Conflict
from otelquorum.common.models import Name, StrictModel, check_text
from otelquorum.common.times import format_time
from otelquorum.settings.supervisor import LEAD
from otelquorum.store.agents import Entry, EntryFilter, EntryKind
from otelquorum.store.snapshot import Snapshot
from otelquorum.supervise.acp.session import AgentContext, AgentSession
from otelquorum.supervise.acp.transcript import MAX_ENTRY_LENGTH
from otelquorum.supervise.lead import LeadAgent
from otelquorum.supervise.routes.tasks import Key, Limit, Serial, who
from otelquorum.supervise.tasks.worker import Worker

AgentState = Literal["stopped", "idle", "working", "asking", "checking", "failing"]


class Message(StrictModel):
    """A chat message from a person to the lead agent."""

    text: Annotated[str, AfterValidator(lambda text: check_text(text.strip(), MAX_ENTRY_LENGTH))]
    idempotency_key: Name | None = None


class Answer(StrictModel):
    """A person's answer to a permission request."""

    allow: StrictBool


class EntryPage(StrictModel):
    """Selects a page of transcript entries."""

    after: Annotated[Serial | None, EmptyAsNone] = None
    before: Annotated[Serial | None, EmptyAsNone] = None
    limit: Limit = 200

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if self.after is not None and self.before is not None:
            raise ValueError("give after or before, not both")
        return self


class TranscriptQuery(EntryPage):
    """Selects transcript entries by agent and task."""

    agent: Annotated[Name | None, EmptyAsNone] = None
    task: Annotated[Serial | None, EmptyAsNone] = None


class AgentView(TypedDict):
    """An agent's current state, and how its tasks have ended."""

    name: str
    state: AgentState
    task: int | None
    done: int
    needs_person: int
    error: str | None


class AgentsView(TypedDict):
    """All the agents, and how many may work at once."""

    agents: list[AgentView]
    max_active: int


class EntryView(TypedDict):
    """One transcript entry."""

    id: int
    agent: str
    task: int | None
    at: str
    kind: EntryKind
    text: str


class EntriesView(TypedDict):
    """A page of transcript entries."""

    entries: list[EntryView]
    earlier: int | None  # pass it as `before` for the preceding page


class ConversationView(EntriesView):
    """A page of the chat, and whether the lead agent is answering."""

    has_lead: bool
    is_busy: bool


class PermissionView(TypedDict):
    """A permission request that waits for an answer."""

    id: int
    agent: str
    task: int | None
    at: str
    kind: str
    title: str
    detail: str
    input: str  # `detail` as text, with its line breaks
    paths: list[str]
    diff: str
    allows_always: bool  # the agent offers no way to allow only this call
    denies_always: bool


class PermissionsView(TypedDict):
    """All the permission requests that wait for an answer."""

    permissions: list[PermissionView]


def routers(
    workers: Collection[Worker], lead: LeadAgent | None, shared: AgentContext
) -> list[APIRouter]:
    store = shared.store
    plain = APIRouter(tags=["supervisor"])
    with_body = APIRouter(route_class=JsonRoute, tags=["supervisor"])

    @plain.get("/agents")
    async def list_agents() -> AgentsView:
        """The lead, if there is one, and each worker."""
        counted, asked = await store.read(
            lambda s: (s.tasks.counts(), s.agents.pending_permissions())
        )
        counts = {(agent, state): count for agent, state, count in counted}
        asking = {request.agent for request in asked}

        def view(agent: AgentSession, task: int | None, is_checking: bool) -> AgentView:
            return {
                "name": agent.name,
                "state": _state(agent, task, agent.name in asking, is_checking),
                "task": task,
                "done": counts.get((agent.name, "done"), 0),
                "needs_person": counts.get((agent.name, "needs_person"), 0),
                "error": agent.error,
            }

        agents = [view(lead.agent, None, False)] if lead else []
        agents += [view(w.agent, w.task, w.runner.is_checking) for w in workers]
        return {"agents": agents, "max_active": shared.settings.max_active}

    @plain.get("/transcript")
    async def get_transcript(query: Annotated[TranscriptQuery, Query()]) -> EntriesView:
        """Oldest first: the last whole messages, or those below the id `before`. With `after`, the
        chunks that have arrived since that id."""
        return await entries(EntryFilter(query.agent, query.task), query)

    @plain.get("/conversation")
    async def get_conversation(query: Annotated[EntryPage, Query()]) -> ConversationView:
        """The lead's transcript, with the events of every task."""
        # read first, so that a client that polls misses no answer
        is_busy = lead is not None and await lead.is_busy()
        found = await entries(EntryFilter(LEAD, with_all_events=True), query)
        return {**found, "has_lead": lead is not None, "is_busy": is_busy}

    @with_body.post("/conversation", responses=documented(conflict="There is no lead agent."))
    async def say(message: Message) -> EntriesView:
        """Say something to the lead. Its answer follows this entry in the conversation."""
        if not lead:
            raise Conflict("there is no lead agent: set supervisor.lead, or file tasks yourself")
        stored = await lead.say(message.text, message.idempotency_key)
        return {"entries": [_entry(stored)], "earlier": None}

    @plain.get("/permissions")
    async def list_permissions() -> PermissionsView:
        """The requests that wait for an answer."""
        return {
            "permissions": [
                {
                    "id": asked.id,
                    "agent": asked.agent,
                    "task": asked.task,
                    "at": format_time(asked.at),
                    "kind": asked.kind,
                    "title": asked.title,
                    "detail": asked.detail,
                    "input": asked.input,
                    "paths": asked.paths.splitlines(),
                    "diff": asked.diff,
                    "allows_always": asked.allows_always,
                    "denies_always": asked.denies_always,
                }
                for asked in await store.read(lambda stored: stored.agents.pending_permissions())
            ]
        }

    @with_body.post("/permissions/{id}", responses=documented(not_found="It is not waiting."))
    async def answer(key: Key, answer: Answer, caller: CurrentCaller) -> PermissionsView:
        """Allow or deny one request. Returns the requests that still wait."""
        await shared.permissions.answer(key, answer.allow, who(caller))
        return await list_permissions()

    async def entries(matching: EntryFilter, query: EntryPage) -> EntriesView:
        def read(stored: Snapshot) -> tuple[list[Entry], int | None]:
            if query.after is not None:
                return stored.agents.entries_after(matching, query.after, query.limit), None
            return stored.agents.messages_before(matching, query.before, query.limit)

        await shared.transcript.flush()
        found, earlier = await store.read(read)
        return {"entries": [_entry(entry) for entry in found], "earlier": earlier}

    return [plain, with_body]


def _entry(entry: Entry) -> EntryView:
    return {
        "id": entry.id,
        "agent": entry.agent,
        "task": entry.task,
        "at": format_time(entry.at),
        "kind": entry.kind,
        "text": entry.text,
    }


def _state(agent: AgentSession, task: int | None, is_asking: bool, is_checking: bool) -> AgentState:
    if is_asking:
        return "asking"
    if is_checking:
        return "checking"
    if agent.backoff_until > time.monotonic() or (agent.error and task is None):
        return "working" if agent.is_in_turn else "failing"
    if task is not None or agent.is_in_turn:
        return "working"
    return "idle" if agent.is_running else "stopped"
