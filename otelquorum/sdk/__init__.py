"""The Python SDK, which agents import. It loads no server code."""

from otelquorum.quorum.manifest import InvalidManifest
from otelquorum.quorum.owed import Owed
from otelquorum.sdk.attempt import Attempt, branch
from otelquorum.sdk.delivery import configure, flush
from otelquorum.sdk.digests import digest
from otelquorum.sdk.enforce import QuorumNotMet
from otelquorum.sdk.evidence import result
from otelquorum.sdk.gaps import owed
from otelquorum.sdk.handle import Run, RunHandle, join
from otelquorum.sdk.instrumentation import instrument, run_id
from otelquorum.sdk.runs import run

__all__ = [
    "Attempt",
    "InvalidManifest",
    "Owed",
    "QuorumNotMet",
    "Run",
    "RunHandle",
    "branch",
    "configure",
    "digest",
    "flush",
    "instrument",
    "join",
    "owed",
    "result",
    "run",
    "run_id",
]
