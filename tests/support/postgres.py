"""A real PostgreSQL server in a temporary folder, on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support.helpers import free_port
from tests.support.programs import lacking

_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# Not subprocess's `user`: that needs a full fork, which can deadlock while gRPC is in use.
_AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] * _IS_ROOT


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1] is None:
        lacking("PostgreSQL's server is not installed (Debian: apt-get install postgresql)")
    return Path(found[-1]).resolve().parent


class Postgres:
    def __init__(self, options=""):
        self._options = options

    def __enter__(self):
        self._bin, self.port = _programs(), free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="otelquorum-pg-"))
        if _IS_ROOT:  # PostgreSQL refuses to run as root
            shutil.chown(self._folder, "postgres")
        self._run(
            "initdb", "--no-sync", "--auth=trust", "-U", "postgres", "-E", "UTF8", "--locale=C"
        )
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} {self._options}"
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        with suppress(subprocess.CalledProcessError):  # it may have ended by itself
            self.crash()
        self.start()

    def limit_files(self, size):
        """Until the next start."""
        main = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        for process in (main, *main.children()):
            command = [*_AS_POSTGRES, "prlimit", f"--pid={process.pid}", f"--fsize={size}"]
            subprocess.run(command, check=process is main, stderr=subprocess.DEVNULL)

    def new_database(self, options=""):
        name, server = f"test_{uuid.uuid4().hex}", f"postgresql://postgres@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [*_AS_POSTGRES, self._bin / program, *arguments, "-D", self._folder / "data"],
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
