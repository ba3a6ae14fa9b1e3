"""What the fork server loads once, for all the daemons that it starts."""

import gc

import psycopg  # noqa: F401

import otelquorum.cli.serve
import otelquorum.cli.supervise
import otelquorum.server.daemon
import otelquorum.supervise.extension  # noqa: F401
import tests.support.forked  # noqa: F401
from otelquorum.frameworks.table import builtin_table

builtin_table()
gc.freeze()
