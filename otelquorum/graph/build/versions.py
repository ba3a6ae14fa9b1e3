"""Records when each `service.version` of a service was first seen in each hour."""

from collections.abc import Container, Iterable
from functools import lru_cache

from otelquorum.common import redaction
from otelquorum.common.times import DAY, HOUR

VersionKey = tuple[str, int, str]  # a service, the start of an hour, and a version

RETENTION = 8 * DAY
_MAX_LENGTH = 64
_MAX_PER_HOUR = 10  # versions of one service
_MAX_REMEMBERED = 50_000


class VersionLog:
    """Filters the versions that spans report down to those that are worth storing."""

    def __init__(self) -> None:
        self._first_at: dict[tuple[str, int], dict[str, int]] = {}

    def new_among(
        self, reported: Iterable[tuple[str, int, str]], services: Container[str], now: int
    ) -> dict[VersionKey, int]:
        """Return the first sightings, for the services that are nodes of the graph."""
        if len(self._first_at) > _MAX_REMEMBERED:
            self._first_at.clear()
        new = {}
        for service, time, text in reported:
            if service in services and now - RETENTION < time < now + HOUR:
                hour, version = time // HOUR * HOUR, _redacted(text[: 10 * _MAX_LENGTH])
                seen = self._first_at.setdefault((service, hour), {})
                if time < seen.get(version, time + (len(seen) < _MAX_PER_HOUR)):
                    new[service, hour, version] = seen[version] = time
        return new


@lru_cache(4096)
def _redacted(version: str) -> str:
    text = version.encode(errors="backslashreplace").decode().replace("\0", "")
    return redaction.without_secrets(text)[:_MAX_LENGTH]
