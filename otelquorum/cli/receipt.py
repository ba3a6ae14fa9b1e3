"""`otelquorum receipt`: runs a branch's checks and reports the result."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import click

from otelquorum import checks
from otelquorum.cli.remote import daemon, now, origin, print_brief, seconds
from otelquorum.cli.terminal import NoVerdict, json_option
from otelquorum.common.sanitize import plain


@dataclass(frozen=True)
class _Checks:
    """The checks that the command's options ask for."""

    command: tuple[str, ...]
    files: tuple[str, ...]
    urls: tuple[str, ...]
    contains: str | None
    child_runs: tuple[str, ...]
    git_branch: str | None
    git_base: str | None
    timeout: float

    def validate(self) -> None:
        if "" in (
            self.git_branch,
            self.git_base,
            self.contains,
            *self.files,
            *self.urls,
            *self.child_runs,
        ):
            raise click.UsageError("A check's option is empty: is a variable not set?")
        if bool(self.git_branch) != bool(self.git_base):
            raise click.UsageError("--git-branch and --git-base go together.")
        if self.contains is not None and not self.files and not self.urls:
            raise click.UsageError("--contains needs --file or --http.")

    def __bool__(self) -> bool:
        return any((self.command, self.files, self.urls, self.child_runs, self.git_branch))

    def run(self) -> Iterator[checks.Outcome]:
        timeout = self.timeout or None
        if self.git_branch and self.git_base:
            test = self.command or None
            yield checks.git(self.git_branch, base=self.git_base, test=test, timeout=timeout)
        elif self.command:
            yield checks.command(self.command, timeout=timeout)
        yield from (checks.file(path, contains=self.contains) for path in self.files)
        yield from (checks.http(url, contains=self.contains) for url in self.urls)
        yield from map(checks.child_run, self.child_runs)


@click.command()
@click.argument("run_id")
@click.argument("branch_id")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--file", "files", multiple=True, metavar="PATH", help="Check: it has content.")
@click.option("--http", "urls", multiple=True, metavar="URL", help="Check: a GET answers 200.")
@click.option("--contains", metavar="TEXT", help="Each --file and --http must hold this.")
@click.option("--child-run", "child_runs", multiple=True, metavar="RUN", help="Check: complete.")
@click.option("--git-branch", metavar="NAME", help="Check: new commits, and nothing dirty.")
@click.option("--git-base", metavar="COMMIT", help="What those commits must be new to.")
@click.option("--timeout", metavar="DURATION", callback=seconds, help="For the command.")
@click.option(
    "--status",
    type=click.Choice(["succeeded", "failed"], case_sensitive=False),
    help="With no check.  [default: succeeded]",
)
@click.option("--digest", help="With no check: the result's digest.")
@click.option("--verified", is_flag=True, help="With no check: you have checked it yourself.")
@click.option("--verifier", metavar="NAME", help="What checked it.")
@click.option("--attempt", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--item", metavar="KEY", help="Which item of a fan-out it is.")
@json_option
def receipt(
    run_id: str,
    branch_id: str,
    status: str | None,
    digest: str | None,
    verified: bool,
    verifier: str | None,
    attempt: int,
    item: str | None,
    as_json: bool,
    **check_options: Any,
) -> None:
    """Report one attempt at a branch, by running its checks here.

    COMMAND must exit 0; with --git-branch, in a clean checkout of that branch. Exits 1 if a check
    fails, and 2 if the receipt could not be recorded.
    """
    wanted, started_at = _Checks(**check_options), now()
    wanted.validate()
    if wanted and (status or digest or verified):
        raise click.UsageError("A check decides --status, --digest and --verified by itself.")
    with _output_to_stderr() if as_json else nullcontext():
        outcome = _run(wanted) if wanted else None
    if outcome is not None:
        click.echo(plain(f"otelquorum: {outcome.detail}"), err=True)
        status = "succeeded" if outcome else "failed"
        digest, verified, verifier = outcome.digest, outcome.passed, verifier or outcome.verifier
    with daemon(NoVerdict) as client:
        run = client.deliver(
            "receipts",
            **origin(),
            run_id=run_id,
            branch_id=branch_id,
            status=status or "succeeded",
            attempt=attempt,
            item=item,
            digest=digest,
            verified=verified,
            verifier=verifier,
            started_at=started_at,
            observed_at=max(now(), started_at),
        )
    print_brief(run, as_json)
    raise SystemExit(0 if outcome is None or outcome else 1)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirects file descriptor 1, so that a child process's output goes to stderr too."""
    saved_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


def _run(wanted: _Checks) -> checks.Outcome:
    """Runs the checks. SIGTERM counts as a failed check, so a cancelled job still reports."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return checks.all_of(*wanted.run())
    except KeyboardInterrupt:
        return checks.Outcome("interrupted", False, "the check was interrupted")
