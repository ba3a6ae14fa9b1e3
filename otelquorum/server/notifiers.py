"""Builds a notifier for each configured destination, and the background tasks that feed them."""

import asyncio
from functools import partial

from otelquorum.api.extension import BackgroundTask, Context, Extension
from otelquorum.common.clock import clock
from otelquorum.metrics.notifications import NotificationMetrics
from otelquorum.outbound.dispatcher import GIVE_UP_AFTER, Dispatcher, Notifier
from otelquorum.outbound.webhook import WebhookNotifier
from otelquorum.runs.writer import Writer

_CLEANUP_SECONDS = 3600


def build(context: Context) -> Extension:
    settings, notifiers = context.settings, list[Notifier]()
    if settings.webhook:
        notifiers.append(WebhookNotifier(settings.webhook, context.public_url))
    if settings.destinations:
        from otelquorum.outbound.apprise_notifier import AppriseNotifier  # slow to import

        notifiers += [AppriseNotifier(each, context.public_url) for each in settings.destinations]

    tasks: list[BackgroundTask] = [
        Dispatcher(each, context.reader, context.writer).run for each in notifiers
    ]
    if in_use := [each.subscription.destination for each in notifiers]:
        tasks.append(partial(_delete_abandoned, context.writer, in_use))
    names = [each.name for each in settings.destinations]
    return Extension(tasks=tasks, metrics=[partial(NotificationMetrics, names)])


async def _delete_abandoned(writer: Writer, in_use: list[str]) -> None:
    """Keeps a removed destination's rows until they expire: another replica may still have it."""
    while True:
        await asyncio.sleep(_CLEANUP_SECONDS)
        await writer.transact(
            lambda tx: tx.notifications.delete_abandoned(in_use, clock.now() - GIVE_UP_AFTER)
        )
