"""A lease in the database, which keeps two supervisors from using it at the same time."""

import asyncio
import logging
import time

from otelquorum.api.extension import Context
from otelquorum.common.errors import StartupError, Unavailable
from otelquorum.common.times import MINUTE
from otelquorum.store.transaction import Transaction
from otelquorum.supervise.tasks.store import TaskStore

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_RENEWALS = 20
_TAKEN = "a supervisor with another folder or host has used this database in the last minute"


class Lease:
    """Takes the lease at startup, renews it, and stops the daemon if it is lost."""

    def __init__(self, holder: str, store: TaskStore, context: Context) -> None:
        self._holder, self._store, self._stopping = holder, store, context.stopping
        try:
            with context.database.write() as transaction:
                if not self._renew(transaction):
                    raise StartupError(_TAKEN)
                transaction.agents.remove_permissions()  # the agents that asked are gone
        except Unavailable as error:
            raise StartupError(str(error)) from None

    async def run(self) -> None:
        while await self._store.write(self._renew):
            await asyncio.sleep(_SECONDS_BETWEEN_RENEWALS)
        log.error(_TAKEN)
        self._stopping.set()

    async def end(self) -> None:
        await self._store.write(lambda tx: tx.agents.renew_lease(self._holder, time.time_ns(), 0))

    def _renew(self, transaction: Transaction) -> bool:
        now = time.time_ns()
        return transaction.agents.renew_lease(self._holder, now, now + MINUTE)
