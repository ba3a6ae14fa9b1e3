from contextlib import ExitStack
from functools import cache

import pytest

from tests.investigate.recorded_lab import RecordedLab


@pytest.fixture(scope="session")
def recorded_lab(tmp_path_factory):
    """Returns the recorded lab of a fault, built on first use."""
    with ExitStack() as stack:
        yield cache(
            lambda fault: stack.enter_context(RecordedLab(fault, tmp_path_factory.mktemp(fault)))
        )
