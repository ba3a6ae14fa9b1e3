"""mutmut's operators, applied to the rules that decide. Unlike mutmut's own command, this also
reaches constants and decorated functions."""

import difflib
import re
import sys
from pathlib import Path
from typing import NamedTuple

import libcst as cst
from mutmut.mutation.mutators import mutation_operators

_VERDICT = (
    "verdict",
    "branch",
    "coverage",
    "run_facts",
    "integrity",
    "items",
    "deadline",
    "settling",
)
# Each module, and the names in it to mutate; none means all.
RULES = {
    "verdict": {f"quorum.{name}": () for name in _VERDICT},
    "stop": {"investigate.steps.stop": (), "investigate.state": ("best", "_preference")},
    "order": {
        "graph.rca.hypotheses": (),
        "graph.rca.causality": ("root_causes",),
        "graph.rca.attribution": ("_SILENCE_SEVERITY", "_record", "_error_severity"),
    },
}


class Mutant(NamedTuple):
    name: str  # where it is, and how the line then reads: it outlasts edits of other lines
    source: str


class _Sites(cst.CSTVisitor):
    def __init__(self):
        self.found, self._scope = [], []

    def on_visit(self, node):
        is_docstring = isinstance(node, cst.Expr) and isinstance(node.value, cst.SimpleString)
        if is_docstring or isinstance(node, cst.Annotation | cst.Decorator):
            return False
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            self._scope.append(node.name.value)
        for kind, _, operator in mutation_operators:
            if isinstance(node, kind):
                self.found += [(self._scope[-1:], node, changed) for changed in operator(node)]
        return True

    def on_leave(self, node):
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            self._scope.pop()


def source_of(module):
    return Path(module.__file__).read_text()


def mutants_of(module, only):
    source = source_of(module)
    tree = cst.parse_module(source)
    for statement in tree.body:
        before = tree.code_for_node(statement)
        statement.visit(sites := _Sites())
        for scope, node, changed in sites.found:
            place = scope[0] if scope else re.search(r"^\w+", before, re.MULTILINE)[0]
            if not only or place in only:
                after = tree.code_for_node(statement.deep_replace(node, changed))
                name = f"{module.__name__.rpartition('.')[2]}.{place}: {_change(before, after)}"
                yield Mutant(name, source.replace(before, after))


def _change(before, after):
    lines = list(difflib.unified_diff(before.split("\n"), after.split("\n"), n=0))[2:]
    old, new = (" ".join(x[1:].strip() for x in lines if x[0] == sign).strip() for sign in "-+")
    return new or f"without {old}"


def put_in_place(module, source):
    """Runs the source as the module, and hands its new values to all who imported the old."""
    old = dict(vars(module))
    exec(compile(source, module.__file__, "exec"), vars(module))
    for name, user in list(sys.modules.items()):
        if name.startswith(("otelquorum.", "tests.")):
            for key in old.keys() & vars(user).keys():
                if vars(user)[key] is old[key]:
                    vars(user)[key] = vars(module)[key]
