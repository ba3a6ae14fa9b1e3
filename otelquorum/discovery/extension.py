"""Adds discovery to the daemon: its background task, its route, and the Workflows view."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from typing_extensions import TypedDict

from otelquorum.api.extension import Context, Extension
from otelquorum.api.windows import EmptyAsNone
from otelquorum.common.models import Name, StrictModel
from otelquorum.discovery.report import DiscoveredWorkflow
from otelquorum.discovery.sampler import Sampler
from otelquorum.discovery.worker import Worker
from otelquorum.policy.core.model import Policy, glob_matches


class DiscoveredQuery(StrictModel):
    """The parameters of `GET /discovered`."""

    workflow: Annotated[Name | None, EmptyAsNone] = None
    details: Annotated[bool | None, EmptyAsNone] = None


class Discovered(TypedDict):
    """The uncovered workflows, those with the most suspects first."""

    workflows: list[DiscoveredWorkflow]
    enabled: bool
    one_in: int  # over 1 while this replica reads only a sample of the traces


def build(context: Context) -> Extension:
    if not context.settings.discovery:
        return Extension([_router(context, None)], ["workflows"])
    worker = Worker(context, sampler := Sampler())
    return Extension(
        [_router(context, sampler)],
        ["workflows"],
        tasks=[worker.run],
        span_listeners=[sampler],
        flush=worker.flush,
    )


def _router(context: Context, sampler: Sampler | None) -> APIRouter:
    routes = APIRouter(tags=["policy"])

    @routes.get("/discovered", response_model=Discovered)
    async def get_discovered(query: Annotated[DiscoveredQuery, Query()]) -> Response:
        """The agent workflows that no policy covers, each with its steps, its number of suspect
        runs and a drafted policy entry. `details`, or naming a `workflow`, adds the latest suspects
        and the draft as YAML."""
        with_details = bool(query.workflow) if query.details is None else query.details
        rows = await context.reader.read(
            lambda snapshot: snapshot.discovery.reports(query.workflow, with_details), "stale"
        )
        covered = _CoveredNames(context.policy.policy)
        # The reports are stored as JSON, and joining them is far faster than parsing them.
        workflows = ",".join(
            f'{summary[:-1]},"details":{details}}}' if details else summary
            for name, summary, details in rows
            if name not in covered
        )
        enabled, one_in = ("true", 2**sampler.level) if sampler else ("false", 1)
        body = f'{{"workflows":[{workflows}],"enabled":{enabled},"one_in":{one_in}}}'
        return Response(body, media_type="application/json")

    return routes


class _CoveredNames:
    """The names that a policy has taken over since they were discovered."""

    def __init__(self, policy: Policy) -> None:
        rules = (rule for each in policy.workflows for rule in each.parent or ())
        self._names = {workflow.name for workflow in policy.workflows}
        self._names.update(filter(None, (rule.name or rule.span for rule in rules)))
        self._globs = [name for name in self._names if "*" in name]

    def __contains__(self, name: str) -> bool:
        return name in self._names or any(glob_matches(each, name) for each in self._globs)
