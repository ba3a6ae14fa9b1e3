"""Adds the investigator's routes, view and background tasks to the daemon."""

from otelquorum.api.extension import Context, Extension
from otelquorum.common.errors import StartupError
from otelquorum.investigate.investigator import Investigator
from otelquorum.investigate.llm.client import CompleteFn
from otelquorum.investigate.routes import routers
from otelquorum.settings.investigate import Model


def build(context: Context) -> Extension:
    model = context.settings.model
    investigator = Investigator(context, connect(model) if model else None)
    return Extension(
        routers(investigator, context.stopping),
        ["investigations"],
        tasks=[investigator.fail_abandoned, investigator.purge],
        close=investigator.close,
    )


def connect(model: Model) -> CompleteFn:
    """Connects to the configured model, whose libraries are an optional extra."""
    try:
        from otelquorum.investigate.llm import provider
    except ImportError:
        raise StartupError("a model needs the extra: pip install 'otelquorum[model]'") from None
    return provider.connect(model)
