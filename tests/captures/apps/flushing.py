"""For the stacks that queue their spans where the harness's flush does not reach."""

from capture import provider
from opentelemetry.sdk.trace import SpanProcessor


def on_flush(flush):
    """Calls `flush()` at the end of each scenario, `hung` included."""

    class Hook(SpanProcessor):
        def force_flush(self, timeout_millis=30000):
            flush()
            return True

    provider.add_span_processor(Hook())
