"""Outside programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.helpers import ROOT


def lacking(what):
    """Skips a user's test run, and fails CI's."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def program(*names, how):
    """The first of `names` on the PATH, or among those that `.ci/run` puts in `.tools`."""
    folders = [os.environ["PATH"], *map(str, sorted(ROOT.glob(".tools/*/bin")))]
    for name in names:
        if found := shutil.which(name, path=os.pathsep.join(folders)):
            return found
    return lacking(f"{names[0]} is not installed ({how})")


def library(name, how):
    found = sorted(Path("/usr/lib").glob(f"*/{name}"))
    return str(found[0]) if found else lacking(f"{name} is not installed ({how})")
