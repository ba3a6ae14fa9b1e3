"""Settings for the web UI."""

from typing import Annotated

from pydantic import AfterValidator

from otelquorum.common.models import StrictModel
from otelquorum.settings.values import Url


def _names_the_trace(template: str) -> str:
    if "{trace_id}" not in template:
        raise ValueError("must hold {trace_id}, as in https://jaeger.example.com/trace/{trace_id}")
    return template


class WebSettings(StrictModel):
    """The top-level keys for the web UI: `trace_url` is the template for links to traces."""

    trace_url: Annotated[Url, AfterValidator(_names_the_trace)] | None = None
