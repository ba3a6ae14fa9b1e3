"""The routes that add a fact to a run. Each answers, after the commit, with the run."""

from functools import partial

import msgspec
from fastapi import APIRouter, Response

from otelquorum.api import responses
from otelquorum.api.auth import CurrentCaller, needs
from otelquorum.api.json_route import JsonRoute
from otelquorum.api.problems import documented
from otelquorum.api.requests import (
    ClaimBody,
    DeclineBody,
    ExpansionBody,
    FreezeBody,
    MomentBody,
    ReceiptBody,
    ResolutionBody,
    RevisionBody,
)
from otelquorum.common.auth import Caller
from otelquorum.common.clock import clock
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.quorum.facts import Pause, Resume
from otelquorum.runs import commands
from otelquorum.runs.commands import Command
from otelquorum.runs.writer import Writer

_ERRORS = documented(
    bad_request="The body is not JSON.",
    conflict="A different manifest is frozen, the run id is reused, the run is full, or "
    "`if_match` is out of date.",
    request_entity_too_large="The body is over 64 MiB.",
    unsupported_media_type="The body is not application/json.",
)
_NO_RUN = documented(not_found="No run has that id.")


def _now(body: FreezeBody | ReceiptBody | MomentBody) -> int:
    if sent := body.frozen_at if isinstance(body, FreezeBody) else body.observed_at:
        clock.confirm_step({"api": sent})
    return clock.now()


def router(writer: Writer, status: PolicyStatus) -> APIRouter:
    routes = APIRouter(route_class=JsonRoute, responses=_ERRORS, tags=["facts"])
    report = partial(routes.post, response_model=responses.Run, dependencies=[needs("ingest")])

    async def amend(
        caller: Caller, run_id: str, command: Command, if_match: str | None = None
    ) -> Response:
        run = responses.detail(await writer.execute(run_id, command, caller.name, if_match))
        return Response(msgspec.json.encode(run), media_type="application/json")

    @report("/manifests")
    async def freeze(body: FreezeBody, caller: CurrentCaller) -> Response:
        """Say what a run owes, before any of it is dispatched."""
        fact = status.policy.with_scope(body.fact(_now(body)), body.resource_attribute)
        return await amend(caller, body.run_id, commands.freeze(fact))

    @report("/receipts")
    async def receipt(body: ReceiptBody, caller: CurrentCaller) -> Response:
        """Report one attempt at one branch."""
        return await amend(caller, body.run_id, commands.report(body.fact(_now(body))))

    @report("/claims")
    async def claim(body: ClaimBody, caller: CurrentCaller) -> Response:
        """Report the parent's end."""
        return await amend(caller, body.run_id, commands.report(body.fact(_now(body))))

    @report("/expansions")
    async def expand(body: ExpansionBody, caller: CurrentCaller) -> Response:
        """Declare items of a fan-out, before they are dispatched."""
        return await amend(caller, body.run_id, commands.report(body.fact(_now(body))))

    @report("/pauses")
    async def pause(body: MomentBody, caller: CurrentCaller) -> Response:
        """Report that the parent waits for a person."""
        return await amend(caller, body.run_id, commands.report(Pause(**body.when(_now(body)))))

    @report("/resumes")
    async def resume(body: MomentBody, caller: CurrentCaller) -> Response:
        """Report that the parent goes on."""
        return await amend(caller, body.run_id, commands.report(Resume(**body.when(_now(body)))))

    @report("/declines")
    async def decline(body: DeclineBody, caller: CurrentCaller) -> Response:
        """Report that a person refused a branch that needs approval."""
        return await amend(caller, body.run_id, commands.report(body.fact(_now(body))))

    @routes.post("/revisions", response_model=responses.Run, responses=_NO_RUN)
    async def revise(body: RevisionBody, caller: CurrentCaller) -> Response:
        """Put a new version of the manifest in force. The first freeze time stays."""
        revision = commands.revise(
            body.run_id,
            body.manifest,
            body.reason,
            caller.recorded_name(body.approved_by),
            clock.now(),
        )
        return await amend(caller, body.run_id, revision, body.if_match)

    @routes.post("/resolutions", response_model=responses.Run, responses=_NO_RUN)
    async def resolve(body: ResolutionBody, caller: CurrentCaller) -> Response:
        """Leave the named receipts or bad facts out of the verdict. They stay on record."""
        resolution = commands.resolve(
            body.run_id,
            body.discard,
            body.reason,
            caller.recorded_name(body.approved_by),
            clock.now(),
        )
        return await amend(caller, body.run_id, resolution, body.if_match)

    return routes
