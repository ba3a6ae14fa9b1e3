"""What the supervisor sees in Git, and what it leaves alone there."""

import asyncio
import subprocess

import pytest

from otelquorum.checks.safe_git import GitError
from otelquorum.common.errors import StartupError
from otelquorum.supervise.process.launcher import Launcher
from otelquorum.supervise.tasks.verify import AcceptanceCriteria, Verifier
from otelquorum.supervise.workspace.repository import Repository
from otelquorum.supervise.workspace.state_dir import StateDir
from otelquorum.supervise.workspace.worktree import Workspace
from tests.supervise.team import COMMIT, WORK, git, make_repository

BRANCH = "otelquorum/1-work-abcd"


class Bench:
    def __init__(self, path):
        self.project, self.folder = path / "project", StateDir(path / "folder")
        make_repository(self.project)
        self.repository = Repository(self.project, "HEAD")
        self.workspace = Workspace("w1", [], self.folder, self.repository)
        self.base = self.repository.start()
        self.workspace.attach(BRANCH)

    def run(self, command, where=None):
        subprocess.run(["sh", "-ec", command], cwd=where or self.workspace.path, check=True)

    def gaps(self, protected=(), **checks):
        verifier = Verifier(self.repository, Launcher(self.folder.tag, 60, 2**30), 60)
        terms = AcceptanceCriteria(checks, list(protected))
        return asyncio.run(verifier.verify(BRANCH, self.base, terms, self.workspace.path)).gaps()


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_one_check_cannot_repair_the_commit_for_the_next(bench):
    bench.run(f"touch bug; {COMMIT}")
    assert list(bench.gaps(format="rm bug", tests="sh test.sh")) == ["tests"]


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("test.sh", "git mv test.sh other.sh"),
        ("test.sh", "rm test.sh"),
        ("test.sh", "chmod +x test.sh"),
        ("TEST.sh", "ln -sf /dev/null test.sh"),
        ("*.lock", "mkdir a; touch a/b.lock"),
        ("**/conftest.py", "touch conftest.py"),
        ("tests/**/conftest.py", "mkdir tests; touch tests/conftest.py"),
        ("*/fixtures", "mkdir -p a/b/fixtures; touch a/b/fixtures/x"),
        ("**/fixtures", "mkdir fixtures; touch fixtures/x"),
        ("app/[id]", "mkdir -p 'app/[id]'; touch 'app/[id]/page'"),
        (".ci", r"""mkdir .ci; touch ".ci/$(printf 'a\n\377 b')" """),
    ],
)
def test_a_protected_change_is_seen(bench, pattern, change):
    bench.run(WORK)
    assert bench.gaps([pattern]) == {}
    bench.run(f"{change}; {COMMIT}")
    gaps = bench.gaps([pattern])
    assert (list(gaps), gaps["protected"].isprintable()) == (["protected"], True)


def test_the_environment_cannot_hide_a_protected_change(bench, monkeypatch):
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    bench.run(f"echo true > test.sh; {COMMIT}")
    assert list(bench.gaps(["test.sh"])) == ["protected"]


def test_a_filter_that_git_runs_is_not_given_the_daemons_secrets(bench, monkeypatch, tmp_path):
    seen = tmp_path / "seen"
    bench.run(f"echo '* filter=note' > .gitattributes; {WORK}")
    git(bench.project, "config", "filter.note.clean", f"env >> {seen}; cat")
    bench.run("touch -d yesterday work.txt")
    monkeypatch.setenv("OTELQUORUM_OPERATE_TOKEN", "hunter2")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    assert bench.gaps() == {}
    assert seen.read_text().count("hunter2") == 0


def test_a_long_list_of_protected_changes_says_that_it_is_cut(bench):
    bench.run(f"mkdir .ci; cd .ci; touch $(seq 23); {COMMIT}")
    assert "and 3 more" in bench.gaps([".ci"])["protected"]


def test_undoing_the_bases_change_to_a_protected_path_is_seen(bench):
    bench.run(f"echo stricter >> test.sh; {COMMIT}", bench.project)
    bench.run(WORK)
    assert bench.gaps(["test.sh"]) == {}
    bench.run("git merge -q --strategy=ours --no-edit main")
    assert list(bench.gaps(["test.sh"])) == ["protected"]


def test_a_branch_that_a_person_looks_at_is_not_the_base_nor_worked_on(bench):
    bench.run(WORK)
    bench.workspace.clear()
    git(bench.project, "checkout", "-q", BRANCH)
    assert bench.repository.start() == bench.base
    with pytest.raises(GitError, match="is checked out in"):
        bench.workspace.attach(BRANCH)


def test_a_new_databases_task_is_not_given_an_old_ones_worktree(bench):
    bench.run("touch draft")
    bench.workspace.attach("otelquorum/1-work-ef01")
    assert git(bench.workspace.path, "branch", "--show-current") == "otelquorum/1-work-ef01"
    assert not (bench.workspace.path / "draft").exists()
    bench.workspace.attach(BRANCH)
    assert (bench.workspace.path / "draft").exists()


def test_a_staged_edit_is_a_change(bench):
    before = bench.workspace.fingerprint()
    bench.run("touch new; git add new")
    assert bench.workspace.fingerprint() != before


def test_a_start_that_would_mix_up_work_is_refused(bench, start_supervisor):
    bench.run(f"mkdir .agent; touch .agent/rules; {COMMIT}", bench.project)
    with pytest.raises(StartupError, match=r"scratch folder \.agent of w1"):
        start_supervisor(agents=[{"name": "w1", "command": "true", "scratch": [".agent"]}])
    git(bench.project, "checkout", "-qb", "otelquorum/2-other")
    with pytest.raises(StartupError, match="is on a task's branch"):
        start_supervisor()
