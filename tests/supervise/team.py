"""A real supervisor, with a real repository and scripted agents."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.daemon import Daemon
from tests.support.helpers import eventually

AGENT = Path(__file__).with_name("agent.py")
COMMIT = "git add -A && git commit -qm work"
WORK = f"date +%N >> work.txt && {COMMIT}"
HONEST = {"run": WORK}


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True).strip()


def make_repository(path):
    """Its test fails while there is a file named `bug`."""
    path.mkdir()
    git(path, "init", "-q", "-b", "main")
    for key, value in {"name": "Test", "email": "test@example.com"}.items():
        git(path, "config", f"user.{key}", value)
    (path / "test.sh").write_text("if [ -e bug ]; then echo found a bug; exit 1; fi\n")
    subprocess.run(COMMIT, shell=True, cwd=path, check=True)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Team(Daemon):
    verb = "supervise"

    def __init__(
        self,
        folder,
        workers=1,
        lead=False,
        flags=(),
        options=None,
        workflows=(),
        auth_method=None,
        **settings,
    ):
        self.folder, self.repository, self.memory = folder, folder / "project", folder / "memory"
        if not self.repository.exists():
            make_repository(self.repository)
            self.memory.mkdir()
        program = {"command": [sys.executable, str(AGENT), str(self.memory), *flags]}
        program |= {"auth_method": auth_method} if auth_method else {}
        supervisor = {
            "repository": "project",
            "checks": {"tests": "sh test.sh"},
            "tick": "10ms",
            "agents": [{"name": f"w{n + 1}", **program} for n in range(workers)],
            "lead": program if lead else None,
        }
        config = {"supervisor": supervisor | settings, "workflows": workflows}
        (folder / "team.yaml").write_text(json.dumps(config))
        super().__init__(folder, config="team.yaml", **options or {})
        made = folder / ".otelquorum/token"
        self.token = made.read_text().strip() if made.exists() else None

    def request(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return super().request(method, path, headers=headers, **options)

    def send_grpc(self, body, **options):
        metadata = [("authorization", f"Bearer {self.token}")]
        return super().send_grpc(body, metadata=metadata, **options)

    def cli(self, *arguments, **options):
        return super().cli(*arguments, cwd=self.folder, **options)

    def get(self, path):
        response = self.request("GET", f"/api/v1/{path}")
        assert response.status == 200, response.data
        return response.json()

    def add(self, *steps, title="Do the work"):
        return self.post("tasks", title=title, body=json.dumps(steps))["id"]

    def ended(self, key):
        return self.get(f"tasks/{key}?wait=100s")

    def do(self, *steps):
        return self.ended(self.add(*steps))

    def journal(self, event, **matching):
        file = self.memory / "journal"
        lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [line for line in lines if (matching | {"event": event}).items() <= line.items()]

    def prompts(self, key):
        return [line["text"] for line in self.journal("prompt", task=key)]

    def parked_worktree(self, task):
        return self.folder / ".otelquorum/tasks" / task["branch"].removeprefix("otelquorum/")

    def asked(self):
        return eventually(lambda: self.get("permissions")["permissions"], 60)[0]

    def leak(self, name):
        """A command that leaves a process with a new session, no parent and no environment."""
        file = self.memory / name
        sleeper = f'trap "" TERM; echo $$ > {file}; exec sleep 300'
        return f"(env -i setsid sh -c '{sleeper}' &); until [ -s {file} ]; do sleep 0.05; done"

    def leaked(self, name):
        file = self.memory / name
        return psutil.Process(int(eventually(lambda: file.exists() and file.read_text(), 60)))

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)
