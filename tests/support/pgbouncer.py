"""A real PgBouncer in transaction mode, in front of a test's PostgreSQL."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.support.helpers import eventually, free_port
from tests.support.programs import lacking


@contextmanager
def pgbouncer(postgres, folder, sessions):
    """Gives its port. Its clients share that many sessions of each database, in turn."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        lacking("PgBouncer is not installed (Debian: apt-get install pgbouncer)")
    port, config = free_port(), folder / "pgbouncer.ini"
    config.write_text(f"""
[databases]
* = host=127.0.0.1 port={postgres.port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {sessions}
server_round_robin = 1
""")
    as_user = ["--user=postgres"] if os.geteuid() == 0 else []  # it refuses to run as root
    process = subprocess.Popen([program, "--quiet", *as_user, config])
    try:
        eventually(lambda: _listens(port))
        yield port
    finally:
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
