import pytest

from tests.supervise.team import Team


@pytest.fixture
def start_supervisor(tmp_path):
    """Starts supervisors of the test's own, all in one folder."""
    started = []
    yield lambda **options: started.append(Team(tmp_path, **options)) or started[-1]
    for team in started:
        team.stop()
        assert "Traceback" not in team.log, team.log


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """A shared supervisor, with one worker and a lead."""
    with Team(
        tmp_path_factory.mktemp("team"),
        lead=True,
        protected=["test.sh", ".ci/"],
        permissions={"allow": ["read"], "deny": ["delete"]},
        max_retries=2,
        max_turns=5,
        max_memory="400MB",
    ) as running:
        yield running
    assert "Traceback" not in running.log, running.log
