import socket

import pytest

from tests.hook.scratch import Repository, Session


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Keeps the hook's state in the test's folder, and points it at a port that refuses."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OTELQUORUM_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def session(repository):
    started = Session(repository)
    started.prompt()
    return started
