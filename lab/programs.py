"""Finds Mosquitto and MongoDB."""

import os
import shutil
from pathlib import Path

from lab.errors import LabError

ROOT = Path(__file__).resolve().parents[1]


def mosquitto() -> str:
    # Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
    return _find("mosquitto", Path("/usr/sbin"), "apt-get install mosquitto")


def mongod() -> str:
    advice = "micromamba create -y -p ./.tools/mongodb -c conda-forge mongodb"
    return _find("mongod", ROOT / ".tools/mongodb/bin", f"{advice} (in the clone's root)")


def _find(program: str, folder: Path, advice: str) -> str:
    found = shutil.which(program, path=os.pathsep.join([str(folder), *os.get_exec_path()]))
    if found is None:
        raise LabError(f"The lab needs {program}. Install it with: {advice}")
    return found
