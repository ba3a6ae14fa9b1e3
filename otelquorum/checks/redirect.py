"""Makes Python import a repository's modules from a fresh checkout, however they were installed.

Each Python that a check starts loads a copy of this file as `sitecustomize`. That Python may be
old and has none of our packages, and each of its imports passes here: hence plain `os.path`.
"""

# ruff: noqa: PTH110, PTH112, PTH113, PTH118, PTH119, PTH120, PTH123, PTH208

from __future__ import annotations

import json
import os
import sys
from _thread import get_ident
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import ModuleType

FOLDER_PREFIX = "otelquorum-"  # of a check's temporary folder
CHECKOUT = "checkout"
LAYOUT_FILE = "layout.json"
VERSION_FILE = "_version.py"  # a build writes it from Git's tags, so no commit has it
_SOURCE_FOLDERS = ("src", "", "lib", "python")


class Layout:
    """Where the checkout and the working trees are. It maps a tree's paths into the checkout."""

    def __init__(self, checkout: str, trees: dict[str, list[str]]) -> None:
        """`trees` has each working tree's paths that are no part of the project, such as a venv."""
        self.checkout, self.trees = checkout, trees
        self._siblings = os.path.join(os.path.dirname(os.path.dirname(checkout)), FOLDER_PREFIX)

    def tree_of(self, path: str) -> str | None:
        """Returns the other copy of the project that contains this real path, if any."""
        if _is_in(path, os.path.dirname(self.checkout)):
            return None
        tree = max((each for each in self.trees if _is_in(path, each)), key=len, default=None)
        if tree is None and path.startswith(self._siblings):  # another check has installed its own
            folder = path[len(self._siblings) :].partition(os.sep)[0]
            tree = os.path.join(self._siblings + folder, CHECKOUT)
        if tree is None or not _is_in(path, tree) or "site-packages" in path[len(tree) :]:
            return None
        kept = (os.path.join(tree, each) for each in self.trees.get(tree, ()))
        return None if any(_is_in(path, each) for each in kept) else tree

    def moved(self, path: str) -> str:
        """Returns the matching path in the checkout, or `path` if it is in no other copy."""
        real = os.path.realpath(path)
        tree = self.tree_of(real)
        return self.checkout + real[len(tree) :] if tree else path

    def copies_in(self, site: str) -> dict[str, list[str]]:
        """The project's files that a plain install copied there, each with the folders of the
        checkout under which its source may be."""
        copies: dict[str, list[str]] = {}
        for metadata, source, is_editable in local_installs(site):
            project, listing = self.moved(source), os.path.join(metadata, "RECORD")
            # An install from a committed archive is a dependency, not a copy of the project.
            is_copy = not is_editable and project != source and not os.path.isfile(project)
            if is_copy and os.path.exists(listing):
                roots = [
                    os.path.join(top, folder)
                    for top in (project, self.checkout)
                    for folder in _SOURCE_FOLDERS
                ]
                with open(listing, encoding="utf-8") as lines:
                    copies.update((line.partition(",")[0], roots) for line in lines)
        return copies


def local_installs(site: str) -> Iterator[tuple[str, str, bool]]:
    """For each distribution that came from a local path: its metadata's folder, that path, and
    whether it is editable (PEP 610)."""
    for name in os.listdir(site) if os.path.isdir(site) and os.access(site, os.R_OK) else ():
        record = os.path.join(site, name, "direct_url.json")
        if name.endswith(".dist-info") and os.path.exists(record):
            from urllib.parse import unquote, urlsplit

            try:
                with open(record, encoding="utf-8") as file:
                    record_json = json.load(file)
                url = urlsplit(record_json["url"])
            except (OSError, ValueError, KeyError):
                continue
            if url.scheme == "file":
                is_editable = bool(record_json.get("dir_info", {}).get("editable"))
                yield os.path.dirname(record), os.path.realpath(unquote(url.path)), is_editable


class _Finder:
    """Asks the other finders, and corrects an answer that is in another copy of the project."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._in_progress: set[tuple[int, str]] = set()  # another finder may ask them all in turn
        self._copies = {
            os.path.join(site, name): [os.path.join(root, name) for root in roots]
            for site in sys.path
            for name, roots in layout.copies_in(site).items()
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        key = get_ident(), name
        if key in self._in_progress:
            return None
        self._in_progress.add(key)
        try:
            places = path and [self._layout.moved(each) for each in path]
            for finder in sys.meta_path:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, places, target)
                if spec:
                    return self._corrected(spec)
            return self._version(name, places or ())
        finally:
            self._in_progress.discard(key)

    def _corrected(self, spec: ModuleSpec) -> ModuleSpec | None:
        if not spec.has_location or not spec.origin:
            return spec
        files = self._copies.get(spec.origin) or [self._layout.moved(spec.origin)]
        if files == [spec.origin]:
            return spec
        for file in files:
            if os.path.isfile(file):
                return spec_from_file_location(spec.name, file)
            # A module may have become a package, or the reverse.
            is_package = spec.submodule_search_locations is not None
            folder = os.path.dirname(os.path.dirname(file) if is_package else file)
            found = PathFinder.find_spec(spec.name, [folder])
            if found and found.has_location:
                return found
        if os.path.basename(spec.origin) == VERSION_FILE:
            return spec
        message = f"No module named {spec.name!r} in the commit that is being checked"
        raise ModuleNotFoundError(f"{message}; {spec.origin} is not of it", name=spec.name)

    def _version(self, name: str, places: Sequence[str]) -> ModuleSpec | None:
        checkout = self._layout.checkout
        if name.rpartition(".")[2] + ".py" == VERSION_FILE:
            for place in (each[len(checkout) :] for each in places if _is_in(each, checkout)):
                for tree in self._layout.trees:
                    file = os.path.join(tree + place, VERSION_FILE)
                    if file[len(tree) + 1 :] in self._layout.trees[tree]:
                        return spec_from_file_location(name, file)
        return None


def _is_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def _install() -> None:
    here = os.path.dirname(__file__)
    with open(os.path.join(here, LAYOUT_FILE), encoding="utf-8") as file:
        layout = Layout(**json.load(file))
    before = [each for each in sys.path if each != here]
    sys.path[:] = map(layout.moved, before)
    # `setup.py develop` leaves the metadata beside the source.
    for each in (each for each in before if each not in sys.path and os.path.isdir(each)):
        if any(name.endswith(".egg-info") for name in os.listdir(each)):
            sys.path.append(each)
    sys.meta_path.insert(0, _Finder(layout))

    shadowed = PathFinder.find_spec(__name__, sys.path)
    if shadowed and shadowed.loader:
        sys.modules[__name__] = module_from_spec(shadowed)
        shadowed.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _install()
