"""A test of a commit must not reach the working tree's code, by whatever way."""

import os
import sys
import venv

import pytest

from otelquorum import checks
from otelquorum.checks.checkout import Checkout
from tests.support.helpers import execute
from tests.support.programs import lacking, program

FILES = {
    ".gitignore": ".venv\nnode_modules\n__pycache__\n_version.py\nbuild\nlocal\n",
    "src/calc/__init__.py": "from calc.sums import SUM\n",
    "src/calc/sums.py": "SUM = 3\n",
    "src/calc/_version.py": "",
    "tests/test.py": "import calc, dependency\nassert calc.SUM == 3\n",
    "bin/calc": "#!/bin/sh\ntest 3 = 3\n",
    "packages/calc/package.json": "{}",
    "packages/calc/index.js": "module.exports = 3\n",
    "local/data": "kept",
}
SOURCES = "src/calc/sums.py bin/calc packages/calc/index.js"
BRANCHES = {
    "good": f"for f in {SOURCES}; do echo >> $f; done",
    "broken": f"sed -i 's/= 3/= 0/' {SOURCES}",
    "deleted": f"rm {SOURCES}",
}
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        files = {{"calc": "__init__.py", "calc.sums": "sums.py"}}
        if name in files:
            return importlib.util.spec_from_file_location(name, "{0}/src/calc/" + files[name])
sys.meta_path.append(Finder)
"""
TEST = "python tests/test.py"


class Project:
    def __init__(self, folder, monkeypatch):
        self.path, self.setenv = folder / "project", monkeypatch.setenv
        for name, content in FILES.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(content)
        self.shell("chmod +x bin/calc; git init -b main; git config user.name t")
        self.shell("git config user.email t@example.com; git add -A; git commit -m first")
        for name, change in BRANCHES.items():
            self.shell(f"git switch -c {name}; {change}; git commit -am work; git switch main")
        venv.create(self.path / ".venv", symlinks=True)
        [self.site] = self.path.glob(".venv/lib/python*/site-packages")
        (self.site / "dependency.py").touch()
        self.setenv("PATH", f"{self.path}/.venv/bin:{os.environ['PATH']}")
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)

    def shell(self, script):
        result = execute("sh", "-ec", script, cwd=self.path)
        assert result.returncode == 0, result.stderr

    def record(self, source, editable):
        (metadata := self.site / "calc-1.dist-info").mkdir()
        said = f'{{"url": "{source.as_uri()}", "dir_info": {{"editable": {editable}}}}}'
        (metadata / "direct_url.json").write_text(said)
        (metadata / "RECORD").write_text("".join(f"{name[4:]},,\n" for name in FILES))

    def check(self, branch, test):
        return checks.git(branch, base="main", test=test, repository=self.path)

    def passing(self, test):
        self.shell(test)  # it passes in the working tree, and leaves its bytecode there
        return [branch for branch in BRANCHES if self.check(branch, test)]


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.fixture
def no_mask(monkeypatch):
    monkeypatch.setattr(Checkout, "_mask", lambda *_: False)


@pytest.fixture
def with_mask():
    if sys.platform != "linux" or execute("unshare", "-Urm", "true").returncode:
        lacking("this system allows no mount namespace")


def path_file(project):
    (project.site / "calc.pth").write_text(f"{project.path}/src\n")


def finder(project):
    (project.site / "calc_finder.py").write_text(FINDER.format(project.path))
    (project.site / "calc.pth").write_text("import calc_finder\n")


def link(project):
    (project.site / "calc").symlink_to(project.path / "src/calc")


def link_tree(project):
    links = project.path / "build/__editable__.calc-1"
    project.shell(f"mkdir -p {links}/calc; ln -s $PWD/src/calc/*.py {links}/calc")
    (project.site / "calc.pth").write_text(f"{links}\n")


def copy(project):
    project.shell(f"cp -r src/calc {project.site}")
    project.record(project.path, "false")


def variable(project):
    project.setenv("PYTHONPATH", f"{project.path}/src")


def other_worktree(project):
    project.shell("git worktree add --detach ../other; touch ../other/src/calc/_version.py")
    (project.site / "calc.pth").write_text(f"{project.path.parent}/other/src\n")
    project.record(project.path.parent / "other", "true")


@pytest.mark.parametrize(
    "install", [path_file, finder, link, link_tree, copy, variable, other_worktree]
)
def test_python_imports_the_commit(project, no_mask, install):
    install(project)
    assert project.passing(TEST) == ["good"]
    assert project.check("good", "python -c 'import calc._version'")


def test_a_program_on_the_path_is_the_commits(project, no_mask):
    project.setenv("PATH", f"{project.path}/bin:{os.environ['PATH']}")
    assert project.passing("calc") == ["good"]


def test_pythons_own_sitecustomize_still_runs(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.is_customized = True\n")
    project.setenv("PYTHONPATH", str(tmp_path))
    assert project.check("good", "python -c 'import sys; sys.is_customized'")


@pytest.mark.parametrize(
    ("install", "test"),
    [
        (path_file, f"PYTHONPATH=. {TEST}"),
        (link_tree, f"PYTHONPATH=. {TEST}"),
        (copy, f"PYTHONPATH=. {TEST}"),
        (finder, "python -I tests/test.py"),
        (other_worktree, "python -I tests/test.py"),
        (path_file, "{0}/bin/calc && grep -q kept {0}/local/data"),
    ],
)
def test_any_other_way_to_the_tree_leads_to_the_commit(project, with_mask, install, test):
    install(project)
    assert project.passing(test.format(project.path)) == ["good"]
    assert (project.path / "src/calc/sums.py").read_text() == FILES["src/calc/sums.py"]


def test_a_workspace_of_node(project, with_mask):
    node = program("node", how="apt-get install nodejs")
    project.shell("mkdir node_modules; ln -s ../packages/calc node_modules/calc")
    project.setenv("NODE_PATH", f"{project.path}/node_modules")
    assert project.passing(f"{node} -e 'process.exit(require(\"calc\") - 3)'") == ["good"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the watch")
def test_with_no_mask_such_a_test_never_passes(project, no_mask):
    path_file(project)
    assert project.passing(test := "python -I tests/test.py") == []
    assert "may have tested other code" in project.check("good", test).detail


def test_one_look_at_the_tree_by_an_editor_fails_nothing(project, no_mask, tmp_path):
    once = f"test -e {tmp_path}/seen || cp {project.path}/bin/calc {tmp_path}/seen"
    assert project.check("good", once)
