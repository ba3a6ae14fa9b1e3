"""Say what an agent's run owes, and report what it delivers. See docs/sdk.md.

with otelquorum.run("release_review", ["tests", "security_review"], timeout="15m") as run:
    with run.branch("tests") as branch:
        branch.result(run_tests(), check=lambda report: report["failed"] == 0)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otelquorum import checks
    from otelquorum.sdk import (
        Attempt,
        InvalidManifest,
        Owed,
        QuorumNotMet,
        Run,
        RunHandle,
        branch,
        configure,
        digest,
        flush,
        instrument,
        join,
        owed,
        result,
        run,
        run_id,
    )

    __version__: str

__all__ = [
    "Attempt",
    "InvalidManifest",
    "Owed",
    "QuorumNotMet",
    "Run",
    "RunHandle",
    "branch",
    "checks",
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

if not TYPE_CHECKING:
    # Loaded on first use, so that the command and the daemon start without the SDK.
    def __getattr__(name: str) -> Any:
        if name == "__version__":
            is_full = import_module("importlib.util").find_spec("otelquorum.server")
            distribution = "otelquorum" if is_full else "otelquorum-sdk"
            return import_module("importlib.metadata").version(distribution)
        if name == "checks":
            return import_module("otelquorum.checks")
        if name not in __all__:
            raise AttributeError(f"module 'otelquorum' has no attribute {name!r}")
        globals()[name] = getattr(import_module("otelquorum.sdk"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
