"""Keeps the daemon's policy and framework table in step with its file."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from otelquorum.ingest.pipeline import Pipeline
from otelquorum.refusals import CannotStart, Unavailable
from otelquorum.runs.policy_status import PolicyStatus
from otelquorum.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_ADOPTIONS = 3600  # each one lets go of the versions that have run out


class PolicyWatch:
    """It polls the content: editors and Kubernetes replace a file in ways that events miss."""

    def __init__(
        self, file: Path | None, load: Callable[[], Settings], status: PolicyStatus
    ) -> None:
        self._file, self._load, self._status = file, load, status

    async def run(self, pipeline: Pipeline) -> None:
        loaded: object = object()  # so that an edit made during the start is not missed
        previous, adopted_at = self._content(), time.monotonic()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            content = await asyncio.to_thread(self._content)
            # An outage leaves `loaded` as it was, so the next turn tries again.
            with suppress(Unavailable):
                if content == previous != loaded:  # twice the same: it is not half written
                    await self._reload(pipeline)
                    loaded = content
                elif time.monotonic() - adopted_at > _SECONDS_BETWEEN_ADOPTIONS:
                    await pipeline.adopt(self._status.policy)
                    adopted_at = time.monotonic()
            previous = content

    async def _reload(self, pipeline: Pipeline) -> None:
        try:
            settings = await asyncio.to_thread(self._load)
        except CannotStart as error:
            log.error("the policy stays as it was: %r", str(error))
            self._status.error = str(error)
            return
        if settings.frameworks != pipeline.frameworks.own_rows:
            pipeline.frameworks = settings.framework_table
            log.info("reloaded the framework table: %d rows of yours", len(settings.frameworks))
        policy = settings.policy
        if policy.text != self._status.policy.text:
            await pipeline.adopt(policy)
            log.info("reloaded the policy: %d workflows", len(policy.workflows))
        self._status.policy, self._status.error = policy, None

    def _content(self) -> bytes | None:
        try:
            return self._file.read_bytes() if self._file else None
        except OSError:
            return None
