"""The `quorum` fixture. pytest loads this in every project, so it imports nothing until used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from otelquorum.offline.capture import Quorum


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("otelquorum_config", "The settings file whose policy the quorum fixture applies.")


@pytest.fixture
def quorum(request: pytest.FixtureRequest) -> Iterator["Quorum"]:
    """Judges the spans of the agent under test. If the test asks it nothing, it asserts at the
    end that every run is complete."""
    from otelquorum.offline.capture import Quorum

    file = request.config.getini("otelquorum_config")
    capture = Quorum(request.config.rootpath / file if file else None)
    failed_before = request.session.testsfailed
    try:
        yield capture
        if not capture.was_asked and request.session.testsfailed == failed_before:
            capture.assert_complete()
    finally:
        capture.close()
