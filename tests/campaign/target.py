"""A daemon and its database, and the ways to break them. Each fault ends with all running again."""

import json
import resource
import time
from contextlib import suppress
from itertools import cycle

from sqlalchemy.exc import OperationalError

from otelquorum.common.errors import StartupError
from tests.campaign.model import POLICIES
from tests.support.daemon import Daemon
from tests.support.helpers import eventually, outside_engine
from tests.support.programs import library

LAG = 6  # seconds by which one service's spans are late
SETTLE, MAX_HOLD = 3, 30  # seconds; short, so that runs settle while faults go on


class Target:
    def __init__(self, folder, postgres=None):
        self.folder, self._postgres = folder, postgres
        self.url = postgres.new_database() if postgres else f"sqlite:///{folder}/otelquorum.db"
        self._policies = cycle(POLICIES)
        self._write_settings()
        self._set_clock(0)
        eventually(self._start)
        self.faults = [
            self.hold_the_lock,
            self.fill_the_disk,
            self.reload_the_policy,
            self.jump_the_clock,
        ]
        self.faults += [self.crash_postgresql] if postgres else []

    def kill(self):
        self.daemon.kill()
        eventually(self._start)

    def crash_postgresql(self, seconds):
        self._postgres.crash()
        time.sleep(seconds)
        self._postgres.start()

    def hold_the_lock(self, seconds):
        lock = "LOCK TABLE inbox, runs" if self._postgres else "BEGIN IMMEDIATE"
        engine = outside_engine(self.url)
        # We may be the one that a deadlock or a busy file turns away.
        with suppress(OperationalError), engine.connect() as connection:
            connection.exec_driver_sql(lock)
            time.sleep(seconds)

    def fill_the_disk(self, seconds):
        """A limit on the size of files makes each write fail as on a full disk."""
        if self._postgres:
            self._postgres.limit_files(4096)
            time.sleep(seconds)
            self._postgres.restart()
            return
        pid, unlimited = self.daemon.process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (4096, unlimited))
        time.sleep(seconds)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    def reload_the_policy(self, seconds):
        """As a program does that writes to the file, which is empty meanwhile."""
        (self.folder / "settings.yaml").write_text("")
        time.sleep(seconds / 2)
        self._write_settings()
        time.sleep(1)

    def jump_the_clock(self, seconds):
        for error in (86_400, -7, 0):
            self._set_clock(error)
            time.sleep(1 + seconds / 4)

    def _write_settings(self):
        settings = {"max_hold": f"{MAX_HOLD}s", "database": self.url}
        settings["workflows"] = next(self._policies)
        (self.folder / "settings.yaml").write_text(json.dumps(settings))

    def _set_clock(self, error):
        (self.folder / "clock.new").write_text(f"{error:+d}")
        (self.folder / "clock.new").replace(self.folder / "clock")

    def _start(self):
        clock = {
            "LD_PRELOAD": library(
                "faketime/libfaketimeMT.so.1", "Debian: apt-get install libfaketime"
            ),
            "FAKETIME_TIMESTAMP_FILE": str(self.folder / "clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        }
        with suppress(StartupError):  # PostgreSQL may still hold the killed daemon's locks
            self.daemon = Daemon(
                self.folder, settle=f"{SETTLE}s", config="settings.yaml", environment=clock
            )
            return True
