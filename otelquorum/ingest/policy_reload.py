"""Reloads the policy and framework table when their file or another replica changes them."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from otelquorum.common.errors import StartupError, Unavailable
from otelquorum.ingest.pipeline import IngestPipeline
from otelquorum.policy.state.status import PolicyStatus
from otelquorum.runs.reader import Reader
from otelquorum.settings import load_file_settings
from otelquorum.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_SECONDS_BETWEEN_ADOPTIONS = 3600  # each adoption drops the versions that have expired


class PolicyReloader:
    """The background task that watches the settings file. It polls, because editors and Kubernetes
    replace files in ways that file-system events miss."""

    def __init__(self, file: Path | None, reader: Reader, status: PolicyStatus) -> None:
        self._file, self._reader, self._status = file, reader, status
        self._file_policy = status.policy  # the file's, which another replica's may have replaced

    async def run(self, pipeline: IngestPipeline) -> None:
        loaded: object = object()  # so that an edit made during the start is not missed
        previous, refresh_at = self._content(), time.monotonic() + _SECONDS_BETWEEN_ADOPTIONS
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            content = await asyncio.to_thread(self._content)
            # An outage leaves `loaded` as it was, so the next poll tries again.
            with suppress(Unavailable):
                if content == previous != loaded:  # stable for two polls, so fully written
                    await self._reload(pipeline)
                    loaded = content
                newest = await self._reader.read(Snapshot.newest_policy, "stale")
                if newest > pipeline.version:
                    log.info("following version %d of the policy, from another replica", newest)
                if newest > pipeline.version or time.monotonic() > refresh_at:
                    self._status.policy = await pipeline.adopt(None)
                    refresh_at = time.monotonic() + _SECONDS_BETWEEN_ADOPTIONS
            previous = content

    async def _reload(self, pipeline: IngestPipeline) -> None:
        try:
            settings = await asyncio.to_thread(
                load_file_settings, self._file, bool(self._file_policy.workflows)
            )
        except StartupError as error:
            log.error("the policy stays as it was: %r", str(error))
            self._status.error = str(error)
            return
        if settings.frameworks != pipeline.frameworks.own_rows:
            pipeline.frameworks = settings.framework_table
            log.info("reloaded the framework table: %d rows of yours", len(settings.frameworks))
        policy = settings.policy
        if policy.text != self._file_policy.text:
            self._file_policy = self._status.policy = await pipeline.adopt(policy)
            log.info("reloaded the policy: %d workflows", len(policy.workflows))
        self._status.error = None

    def _content(self) -> bytes | None:
        try:
            return self._file.read_bytes() if self._file else None
        except OSError:
            return None
