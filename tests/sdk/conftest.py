import sys
import textwrap

import pytest

import otelquorum
from tests.support.helpers import execute, unique

PRELUDE = """
import os, sys, otelquorum
RUN_ID = sys.argv[1]

def review(**options):
    return otelquorum.run("review", ["a", "b"], timeout="1m", run_id=RUN_ID, **options)

def deliver(run, name):
    with run.branch(name) as branch:
        branch.result(name, check=True)
"""


@pytest.fixture
def judged(one_daemon):
    """Points this process's SDK at a daemon, and gives a function that reads a run back."""
    otelquorum.configure(url=one_daemon.url)

    def read(run):
        assert otelquorum.flush(30)
        return one_daemon.run(run.id)

    yield read
    assert otelquorum.flush(30)


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # so that each test has a spool of its own

    def write(*parts):
        path = tmp_path / "agent.py"
        path.write_text(PRELUDE + "".join(map(textwrap.dedent, parts)))
        return sys.executable, path

    return write


@pytest.fixture
def play(script, one_daemon):
    def run(*parts, **environment):
        run_id = unique()
        result = execute(*script(*parts), run_id, OTELQUORUM_URL=one_daemon.url, **environment)
        assert result.returncode == 0, result.stderr
        return one_daemon.run(run_id), result

    return run
