"""Configures the daemon's logging: one line per event, in UTC, as text or JSON."""

import logging
import time

from pythonjsonlogger.json import JsonFormatter

from otelquorum.settings.logs import LogSettings

_TIME = "%Y-%m-%dT%H:%M:%SZ"


def configure(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", _TIME)
    if settings.log_format == "json":
        names = {"asctime": "time", "levelname": "level", "name": "logger"}
        formatter = JsonFormatter([*names, "message"], _TIME, rename_fields=names)
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings quote the whole URL
    logging.getLogger("otelquorum").setLevel(settings.log_level.upper())
