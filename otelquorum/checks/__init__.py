"""Checks of what work left behind, shared by the SDK, the command and the supervisor.

Each runs in the caller's process and returns an Outcome. A check that cannot be carried out fails;
it does not raise.
"""

from otelquorum.checks.commands import command
from otelquorum.checks.files import file
from otelquorum.checks.outcome import Outcome, all_of
from otelquorum.checks.repositories import git
from otelquorum.checks.services import child_run, http

__all__ = ["Outcome", "all_of", "child_run", "command", "file", "git", "http"]
