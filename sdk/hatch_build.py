"""Adds the client's part of the shared source to the `otelquorum-sdk` wheel or source archive."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FILES = ("__init__.py", "__main__.py", "client.py", "py.typed")
FOLDERS = ("checks", "cli", "common", "hook", "quorum", "sdk")


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            raise ValueError("otelquorum-sdk cannot be editable: use `pip install -e .` at the top")
        here = Path(self.root)
        # An unpacked source archive has its own copy of the source. A clone has it one level up.
        top = here if (here / "otelquorum").is_dir() else here.parent
        package = top / "otelquorum"
        files = [package / name for name in FILES]
        files += (file for name in FOLDERS for file in (package / name).rglob("*.py"))
        included = build_data["force_include"]
        included.update((str(file), file.relative_to(top).as_posix()) for file in files)
        if self.target_name == "wheel":
            build_data["extra_metadata"][str(top / "LICENSE")] = "LICENSE"
        else:
            included[str(top / "LICENSE")] = "LICENSE"
