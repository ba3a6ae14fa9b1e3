import sys
from contextlib import nullcontext

import pytest

from tests.campaign.campaign import campaign
from tests.campaign.target import Target
from tests.support.helpers import eventually, outside_engine
from tests.support.postgres import Postgres

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.mark.parametrize(("server", "kills"), [(nullcontext, 7), (Postgres, 9)])
def test_a_short_campaign_with_every_fault_breaches_nothing(tmp_path, server, kills):
    with server() as postgres:
        target = Target(tmp_path, postgres)
        try:
            figures, breaches = campaign(target, kills, runs=2000, seed=0)
        finally:
            target.daemon.kill()
    assert not any(breaches.values()), breaches
    assert (figures["runs"] >= 2000, figures["retries"] > 0) == (True, True)
    assert all(figures[fault.__name__.replace("_", " ")] for fault in target.faults)


class Forgetful(Target):
    def kill(self):
        eventually(lambda: self.daemon.metric("runs") == 50)
        self.daemon.kill()
        with outside_engine(self.url).connect() as connection:
            connection.exec_driver_sql("DELETE FROM runs WHERE id = 1")
            connection.commit()
        super().kill()


def test_the_campaign_notices_a_lost_run(tmp_path):
    target = Forgetful(tmp_path)
    try:
        _, breaches = campaign(target, kills=1, runs=50, seed=0, calm_seconds=0)
    finally:
        target.daemon.kill()
    assert breaches["facts lost"]
    assert breaches["miscounted"]
