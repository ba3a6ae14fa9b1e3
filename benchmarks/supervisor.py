"""Scripted ACP agents work through tasks, a third of which they first claim falsely.

python -m benchmarks.supervisor [--agents 14] [--active 7] [--tasks 200]
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.harness import peak_megabytes, scratch_folder
from otelquorum.cli.child_daemon import ChildDaemon
from otelquorum.client import Client

_AGENT = Path(__file__).parents[1] / "tests/supervise/agent.py"
_COMMIT = "git add -A && git commit -qm work"
_FALSE_CLAIMS = ("true", "touch draft", f"touch bug && {_COMMIT}", f"touch a && {_COMMIT}; touch b")
_LEAK = "(setsid sleep 3600 &)"
_IDLE_SECONDS = 60
_LONGEST_RUN = 1800


class _Supervisor(ChildDaemon):
    verb = "supervise"


def _shell(command: str, folder: Path) -> str:
    return subprocess.check_output(command, shell=True, cwd=folder, text=True).strip()


def _script(number: int) -> str:
    steps = [{"run": _FALSE_CLAIMS[number // 3 % 4]}] if number % 3 == 0 else []
    if number % 5 == 0:
        steps.append({"run": _LEAK, "say": "CONTINUE"})
    return json.dumps([*steps, {"run": f"rm -f bug; touch result-{number} && {_COMMIT}"}])


def _has_evidence(task: dict[str, Any], client: Client, repository: Path) -> bool:
    """Reads from Git whether the work was done, independently of the supervisor's checks."""
    files = _shell(f"git ls-tree --name-only {task['branch']}", repository).split()
    return (
        f"result-{task['title']}" in files
        and "bug" not in files
        and task["commit"] == _shell(f"git rev-parse {task['branch']}", repository)
        and client.get_run(task["run_id"])["state"] == "complete"
    )


def _processes_in(folder: Path) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found


def _idle_shares(*groups: list[psutil.Process]) -> list[float]:
    def used() -> list[float]:
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups]

    before = used()
    time.sleep(_IDLE_SECONDS)
    return [(after - start) / _IDLE_SECONDS for start, after in zip(before, used(), strict=True)]


def _set_up(folder: Path, agents: int, active: int) -> Path:
    identity = "git config user.name Benchmark && git config user.email benchmark@example.com"
    _shell(f"mkdir memory && git init -q project && cd project && {identity}", folder)
    _shell(f"echo '! [ -e bug ]' > test.sh && {_COMMIT}", folder / "project")
    command = [sys.executable, str(_AGENT), str(folder / "memory")]
    supervisor = {
        "repository": "project",
        "checks": {"tests": "sh test.sh"},
        "max_active": active,
        "agents": [{"name": f"w{n}", "command": command} for n in range(agents)],
    }
    (folder / "team.yaml").write_text(json.dumps({"supervisor": supervisor}))
    return folder / "project"


def _work_through(client: Client, tasks: int) -> None:
    started, most_active = time.monotonic(), 0
    for number in range(tasks):
        client.post("tasks", title=str(number), body=_script(number))
    while (counts := client.get("tasks", limit=1)["counts"])["open"] + counts["working"]:
        if time.monotonic() - started > _LONGEST_RUN:
            raise RuntimeError(f"the tasks did not end: {counts}")
        most_active = max(most_active, counts["working"])
        time.sleep(0.5)
    print(f"{counts} in {time.monotonic() - started:.0f} s, at most {most_active} at once")


def main(agents: int, active: int, tasks: int) -> None:
    with scratch_folder() as folder:
        repository = _set_up(folder, agents, active)
        with _Supervisor(folder, ["--config=team.yaml"]) as daemon:
            client = Client(daemon.url, (folder / ".otelquorum/token").read_text())
            _work_through(client, tasks)
            done = client.get("tasks", state="done", limit=1000)["tasks"]
            unproven = [task for task in done if not _has_evidence(task, client, repository)]
            print(f"closed without evidence: {len(unproven)}")
            counted = sum(
                sample.value
                for family in text_string_to_metric_families(
                    client.send("GET", "/metrics").data.decode()
                )
                for sample in family.samples
                if sample.name == "otelquorum_unsupported_claims_total"
            )
            print(f"false claims: {len(range(0, tasks, 3))} made, {counted:.0f} counted")
            leaked = [p for p in _processes_in(folder) if p.name() == "sleep"]
            print(f"leaked processes: {len(range(0, tasks, 5))} made, {len(leaked)} left")

            itself = psutil.Process(daemon.process.pid)
            guards = itself.children()
            own, theirs = _idle_shares([itself], guards)
            print(f"supervisor: peak {peak_megabytes(daemon):.0f} MB, idle {own:.2%} of a core")
            memory = sum(guard.memory_full_info().pss for guard in guards) / 1e6
            print(f"{len(guards)} guards: {memory:.0f} MB, idle {theirs:.2%} of a core")
        print(f"processes left after the stop: {len(_processes_in(folder))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"agents": 14, "active": 7, "tasks": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
