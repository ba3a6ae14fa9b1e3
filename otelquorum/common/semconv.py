"""The span attributes that carry facts. The SDK writes them and the daemon reads them."""

import re

RUN_ID = "otelquorum.run.id"
MANIFEST = "otelquorum.manifest"
PARENT = "otelquorum.parent"
BRANCH_ID = "otelquorum.branch.id"
ATTEMPT = "otelquorum.receipt.attempt"
DIGEST = "otelquorum.receipt.digest"
VERIFIED = "otelquorum.receipt.verified"
VERIFIER = "otelquorum.receipt.verifier"
ITEM = "otelquorum.receipt.item"
# With a branch id, these make the span an item declaration or a decline, instead of a receipt.
ITEMS = "otelquorum.branch.items"
DECLINED_BY = "otelquorum.branch.declined_by"
# The id of a branch whose receipt is withheld, because it may be another run's. It is not
# BRANCH_ID, so that an older daemon cannot read the span as a receipt.
DOUBT = "otelquorum.doubt.branch"
DOUBT_WITHDRAWN = "otelquorum.doubt.withdrawn"
# Values of PARENT, beside true and false.
PAUSED, RESUMED = "paused", "resumed"
# Tells the policy that this parent resumes a paused run with the same run id.
RESUME = "otelquorum.resume"
# Marks an early copy of a span that has started but not ended.
OPEN = "otelquorum.open"
# On a parent: a conversation's id that its sender wants stored.
CONVERSATION_ID = "otelquorum.conversation.id"
ERROR_TYPE = "error.type"
ENVIRONMENT_KEYS = ("deployment.environment.name", "deployment.environment")  # of a resource

MAX_CONTENT = 8 * 2**20  # characters of a result, arguments or messages that the daemon reads

_TRACE_ID = re.compile(r"([0-9a-f]{32})|[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


def trace_id_in(text: str) -> str | None:
    """Returns the trace id, in lower case, if the text is one or is a W3C `traceparent`."""
    found = _TRACE_ID.fullmatch(text.strip().lower())
    return (found[1] or found[2]) if found else None
