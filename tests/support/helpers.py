import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import sqlalchemy

ROOT = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "otelquorum")


def unique(prefix="run"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(probe, seconds=30):
    """Gives the first true result of `probe`."""
    give_up_at = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < give_up_at, "it never came true"
        time.sleep(0.05)
    return result


def execute(*command, cwd=None, stdin=None, **environment):
    return subprocess.run(
        [str(part) for part in command],
        env=os.environ | environment,
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )


def outside_engine(url):
    """Reaches a database as another program would."""
    url = url.replace("postgresql://", "postgresql+psycopg://")
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)


def manifest(*branches, workflow="review", **fields):
    owed = [{"id": b} if isinstance(b, str) else b for b in branches or ("tests", "security")]
    time_allowed = {} if "deadline" in fields else {"timeout": "15m"}
    return {"workflow": workflow, **time_allowed, "branches": owed, **fields}


def statuses(run):
    return {branch["id"]: branch["status"] for branch in run["branches"]}


def ending(run):
    return run["state"], run["reason"]
