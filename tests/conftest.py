import os
import re

import hypothesis
import pytest

from tests.support.browser import browse, chromium  # noqa: F401
from tests.support.daemon import Daemon
from tests.support.postgres import Postgres
from tests.support.sink import Sink
from tests.support.timeline import Timeline

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=300, database=None
)
hypothesis.settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("OTELQUORUM_", "OTEL_"))]:
    del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    with Postgres("-c fsync=off -c full_page_writes=off") as server:
        yield server


def _new_database(request, folder):
    if request.param == "sqlite":
        return f"sqlite:///{folder}/otelquorum.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    return _new_database(request, tmp_path)


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def daemon(request, tmp_path_factory):
    """A shared daemon on each database. Tests keep apart by their run ids and workflows."""
    folder = tmp_path_factory.mktemp("daemon")
    with Daemon(folder, database=_new_database(request, folder)) as running:
        yield running
        assert not re.search("Traceback|Warning:", running.log)


@pytest.fixture(scope="session")
def one_daemon(tmp_path_factory):
    """A shared daemon, for tests in which the database plays no part."""
    with Daemon(tmp_path_factory.mktemp("daemon")) as running:
        yield running
        assert not re.search("Traceback|Warning:", running.log)


@pytest.fixture
def sink():
    with Sink() as running:
        yield running


@pytest.fixture
def start(tmp_path):
    """Starts daemons of the test's own, and stops them after it."""
    started = []

    def start_daemon(**options):
        started.append(Daemon(tmp_path, **options))
        return started[-1]

    yield start_daemon
    for running in started:
        running.stop()


@pytest.fixture
def timeline_with(database_url):
    made = []
    yield lambda **rules: made.append(Timeline(database_url, **rules)) or made[-1]
    for each in made:
        each.database.close()


@pytest.fixture
def timeline(timeline_with):
    return timeline_with()
