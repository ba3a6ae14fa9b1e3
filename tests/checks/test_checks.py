import hashlib
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from otelquorum import checks
from tests.support.helpers import eventually, execute, free_port, manifest, unique


def test_a_command_passes_only_on_exit_0(tmp_path):
    first, again = (checks.command("date +%N", cwd=tmp_path) for _ in range(2))
    assert (first.passed, first.digest) == (True, again.digest)
    assert checks.command([sys.executable, "-c", "exit(3)"]).detail == "the command exited 3"
    assert not any(map(checks.command, [["no-such-program"], "", [], "kill -9 $$"]))


def test_a_command_that_takes_too_long_is_ended_with_its_children(tmp_path):
    assert not checks.command("sleep 600 & echo $! > pid; wait", cwd=tmp_path, timeout=1)
    child = int((tmp_path / "pid").read_text())
    eventually(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_a_file(tmp_path):
    path, found = tmp_path / "report", hashlib.sha256(b"all good").hexdigest()
    path.write_text("all good")
    (tmp_path / "empty").touch()
    outcome = checks.file(path, contains="good", sha256=found.upper())
    assert (outcome.passed, outcome.digest) == (True, f"sha256:{found}")
    assert not any(checks.file(tmp_path / name) for name in ("absent", "empty", "."))
    later = datetime.now(UTC) + timedelta(minutes=1)
    for wanted in ({"contains": "bad"}, {"sha256": "00"}, {"newer_than": later}):
        assert not checks.file(path, **wanted)


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response({"/order": 200, "/private": 302}.get(self.path, 404))
        self.send_header("Location", "/order")
        self.end_headers()
        self.wfile.write(b"refunded")


def test_an_http_read_back():
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert checks.http(f"{url}/order", contains="refunded")
        assert checks.http(f"{url}/deleted", status=404)
        assert not checks.http(f"{url}/order", contains="shipped")
        assert not checks.http(f"{url}/private")
        server.shutdown()
    away = checks.http(f"http://127.0.0.1:{free_port()}/?key=hunter2")
    assert (away.passed, "hunter2" in away.detail) == (False, False)


def test_a_child_runs_verdict(one_daemon):
    run_id = unique()

    def outcome():
        return checks.child_run(run_id, wait=0.1, url=one_daemon.url)

    assert not outcome()
    one_daemon.post("manifests", run_id=run_id, manifest=manifest("a"))
    one_daemon.receipt(run_id, "a")
    assert not outcome()
    one_daemon.post("claims", run_id=run_id, status="success")
    assert outcome()


@pytest.fixture
def shell(tmp_path):
    """Runs in a repository that is on the branch `task`, with nothing new yet."""

    def run(script):
        author = "-c user.name=t -c user.email=t@example.com -c commit.gpgsign=false"
        git = f'git() {{ command git {author} "$@"; }}'
        result = execute("sh", "-ec", f"{git}\n{script}", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    run("git init -b main; echo local > .gitignore; git add .; git commit -m first")
    run("git switch -c task")
    return run


WORK = "echo ok > result; git add result; git commit -m work; "


def test_git_passes_new_clean_tested_commits(shell, tmp_path):
    shell(WORK)
    outcome = checks.git("task", base="main", test="grep -q ok result", repository=tmp_path)
    assert (outcome.passed, outcome.digest) == (True, f"git:{shell('git rev-parse task')}")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("", "no commit that 'main' lacks"),
        (f"git switch -c other; {WORK}", "no commit that 'main' lacks"),
        ("git switch main; git branch -D task; git tag task", "there is no branch 'task'"),
        ("git commit --allow-empty -m done", "change nothing"),
        (f"{WORK} echo more >> result", "dirty or untracked: result"),
        (f"{WORK} git config status.showUntrackedFiles no; touch stray", "untracked: stray"),
        (
            f"{WORK} git switch main; git worktree add local task; touch local/stray",
            "untracked: stray",
        ),
        (
            "echo ok > local; ln -s local result; git add result; git commit -m work",
            "clean checkout",
        ),
        (f"{WORK} git update-index --assume-unchanged result; echo x >> result", "overlook"),
        ("rm -rf .git; echo 'gitdir: nowhere' > .git", "not a git repository"),
    ],
)
def test_git_fails_anything_less(shell, tmp_path, script, cause):
    shell(script)
    outcome = checks.git("task", base="main", test="grep -q ok result", repository=tmp_path)
    assert not outcome
    assert cause in outcome.detail
