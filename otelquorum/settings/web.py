"""What the page links to."""

from typing import Annotated

from pydantic import AfterValidator

from otelquorum.common.models import StrictModel
from otelquorum.settings.values import Url


def _names_the_trace(template: str) -> str:
    if "{trace_id}" not in template:
        raise ValueError("must hold {trace_id}, as in https://jaeger.example.com/trace/{trace_id}")
    return template


class PageSettings(StrictModel):
    trace_url: Annotated[Url, AfterValidator(_names_the_trace)] | None = None
