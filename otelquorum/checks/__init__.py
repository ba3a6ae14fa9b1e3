"""Checks of outcomes, shared by the SDK and the command. Each runs in the caller's process, and
gives an Outcome: a digest and a result. A check that cannot be made fails; it does not raise."""

from otelquorum.checks.commands import command
from otelquorum.checks.files import file
from otelquorum.checks.outcome import Outcome, all_of
from otelquorum.checks.repositories import git
from otelquorum.checks.services import child_run, http

__all__ = ["Outcome", "all_of", "child_run", "command", "file", "git", "http"]
