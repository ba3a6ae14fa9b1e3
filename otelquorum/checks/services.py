"""Checks that ask a service: an HTTP read-back, and the daemon's verdict on a child run."""

import hashlib
import time
from collections.abc import Mapping

import urllib3

from otelquorum.checks.outcome import Outcome, digest_of
from otelquorum.client import Client, DaemonError

MAX_BODY_BYTES = 64 * 2**20


def http(
    url: str,
    *,
    status: int = 200,
    contains: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 10,
) -> Outcome:
    """Passes if a GET answers with `status` and the text. A redirect is not followed: it often
    leads to a sign-in page that answers 200."""
    body, give_up_at = bytearray(), time.monotonic() + timeout
    try:
        with urllib3.PoolManager(retries=False, timeout=timeout) as pool:
            response = pool.request("GET", url, headers=headers, preload_content=False)
            with response:
                while chunk := response.read1(2**20, decode_content=True):
                    body += chunk
                    if len(body) > MAX_BODY_BYTES or time.monotonic() > give_up_at:
                        return Outcome("http", False, "the answer is over 64 MiB, or too slow")
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        # Not the error's text, nor the URL: either may hold a secret.
        return Outcome("http", False, f"the read-back failed: {type(error).__name__}")
    if response.status != status:
        return Outcome("http", False, f"the read-back answered {response.status}, not {status}")
    if contains is not None and contains.encode(errors="surrogateescape") not in body:
        return Outcome("http", False, f"the read-back does not contain {contains!r}")
    found = f"sha256:{hashlib.sha256(body).hexdigest()}"
    return Outcome("http", True, f"the read-back answered {status}", found)


def child_run(run_id: str, *, wait: float = 120, url: str | None = None) -> Outcome:
    """Passes if that run settles as `complete` within `wait` seconds."""
    try:
        run = Client(url).await_run(run_id, wait)
    except DaemonError as error:
        return Outcome("child_run", False, str(error))
    settled = "" if run["settled"] else ", and not settled"
    detail = f"the run {run_id!r} is {run['state']}{settled}: {run['explanation']}"
    passed = run["state"] == "complete" and run["settled"]
    return Outcome("child_run", passed, detail, digest_of(run_id, run["state"]))
