import pytest

import otelquorum


@pytest.fixture
def judged(one_daemon):
    """Points this process's SDK at a daemon, and gives a function that reads a run back."""
    otelquorum.configure(url=one_daemon.url)

    def read(run):
        assert otelquorum.flush(30)
        return one_daemon.run(run.id)

    yield read
    assert otelquorum.flush(30)
