"""The route that reports the status of the loaded policy."""

from fastapi import APIRouter
from typing_extensions import TypedDict

from otelquorum.api.responses import Timestamp, optional_time
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader


class EntryView(TypedDict):
    """A policy entry: one branch of a workflow, or its parent if `branch` is null."""

    workflow: str
    branch: str | None
    last_matched_at: Timestamp | None


class PolicyView(TypedDict):
    """The policy's entries, and the error of the last reload if it failed."""

    error: str | None
    entries: list[EntryView]


def router(reader: Reader, status: PolicyStatus) -> APIRouter:
    routes = APIRouter(tags=["policy"])

    @routes.get("/policy")
    async def get_policy() -> PolicyView:
        """When a span last matched each entry, to the minute, and why a reload failed."""
        return {
            "error": status.error,
            "entries": [
                {"workflow": workflow, "branch": branch, "last_matched_at": optional_time(at)}
                for workflow, branch, at in status.entries(await reader.marks())
            ],
        }

    return routes
