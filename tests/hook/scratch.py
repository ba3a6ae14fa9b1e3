"""A scratch repository with one bug, and a coding agent's session in it."""

import json
import subprocess

from otelquorum.hook.agents import AGENTS
from otelquorum.hook.main import answer

BUG, FIX, WRONG_FIX = "a - b", "a + b", "a * b"


class Repository:
    def __init__(self, folder):
        self.path, self._log = folder / "project", folder / "checks.log"
        self.path.mkdir()
        self.edit(BUG)
        self.write(".gitignore", "*.log\n")
        self.git("init", "-q")
        with (self.path / ".git/config").open("a") as config:
            config.write("[user]\nname = test\nemail = test@example.com\n")
        self.commit()
        self._log.touch()
        self.check = (
            f"echo >>{self._log}; grep -qF -e 'a + b' -e 'b + a' calc.py "
            "|| { seq 1 20000; echo 'FAILED test_add'; exit 1; }"
        )

    @property
    def checks_run(self):
        return len(self._log.read_text())

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def edit(self, expression):
        self.write("calc.py", f"def add(a, b):\n    return {expression}\n")

    def git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self.path, check=True)

    def shell(self, command):
        subprocess.run(command, shell=True, cwd=self.path, check=True, capture_output=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Work", "--no-gpg-sign")


class Session:
    """Sends events to the hook in this process."""

    def __init__(self, repository, agent="claude", options=("--no-report",), session_id="one"):
        self.agent, self.about = agent, AGENTS[agent]
        self.arguments = ["--check", f"tests={repository.check}", *options]
        self.common = {"session_id": session_id, "cwd": str(repository.path)}

    def event(self, name, **fields):
        return json.dumps({"hook_event_name": name, **self.common, **fields})

    def send(self, name, **fields):
        return answer(self.agent, self.arguments, self.event(name, **fields).encode())

    def prompt(self, prompt="Fix add().", **fields):
        assert self.send(self.about.prompt_event, prompt=prompt, **fields) is None

    def tool(self, name="Bash", **fields):
        assert self.send(self.about.tool_events[0], tool_name=name, **fields) is None

    def stop(self, **fields):
        return self.send(self.about.stop_event, **fields)


def is_block(reply):
    return reply is not None and reply.get("decision") == "block"


def is_unverified(reply):
    return reply is not None and not is_block(reply) and "unverified" in reply["systemMessage"]
