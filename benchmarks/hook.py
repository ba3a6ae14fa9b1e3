"""Times the hook's events that run no check, in a scratch repository of many files.

python -m benchmarks.hook [--files 50000] [--rounds 15]
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EVENTS = ("UserPromptSubmit", "PostToolUse", "Stop")


def make_repository(path: Path, files: int) -> None:
    for number in range(files):
        folder = path / f"package{number // 1000}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"x = {number % 20}\n")
    time.sleep(1)  # Git rereads each file that is as new as its index
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], cwd=path, check=True)


def time_event(name: str, repository: Path) -> tuple[float, float]:
    """Returns the wall time and the CPU time of one event, with Git's, in milliseconds."""
    program = Path(sys.executable).with_name("otelquorum")
    event = {"hook_event_name": name, "session_id": "benchmark", "cwd": str(repository)}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    reply = subprocess.check_output(
        [str(program), "hook", "claude", "--check", "tests=false", "--no-report"],
        input=json.dumps(event).encode(),
    )
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert not reply, reply
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall * 1000, cpu * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"], repository = folder, Path(folder, "repository")
        make_repository(repository, options.files)
        rounds = [[time_event(name, repository) for name in EVENTS] for _ in range(options.rounds)]
    for name, times in zip(EVENTS, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*times, strict=True))
        print(f"{name}: {wall:.0f} ms, and {cpu:.0f} ms of CPU (medians)")


if __name__ == "__main__":
    main()
