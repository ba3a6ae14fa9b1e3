"""Loads and merges the settings from the file, environment variables and flags."""

import logging
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from otelquorum.common.errors import StartupError
from otelquorum.common.models import StrictModel, describe, nearest
from otelquorum.common.yaml_loader import BadDocument, read_document
from otelquorum.settings.model import DaemonOnlySettings, Settings

log = logging.getLogger(__name__)

_PREFIX = "OTELQUORUM_"
# Variables that only the clients read.
_CLIENT_VARIABLES = ("url", "config", "ca_file", "cert_file", "key_file")


def _paths() -> dict[str, tuple[str, ...]]:
    """Maps each variable name, without its prefix, to a key: `webhook_url` is `webhook.url`."""
    paths: dict[str, tuple[str, ...]] = {}
    for key, field in Settings.model_fields.items():
        paths[key] = (key,)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, StrictModel):
                paths |= {f"{key}_{inner}": (key, inner) for inner in kind.model_fields}
    return paths


def load_settings(
    file: Path | None, environment: Mapping[str, str], flags: Mapping[str, str | None]
) -> Settings:
    """Merges all sources. Each is validated alone first, so that an error names its source."""
    values = _checked_file(file, _from_file(file) if file else {})
    given = _from_environment(environment)
    given += [(f"--{key}", (key,), flag) for key, flag in flags.items() if flag is not None]
    for name, path, text in given:
        key, value = path[0], {path[1]: text} if path[1:] else text
        _checked({key: value}, _renamed(".".join(path), name))
        values[key] = (values.get(key) or {}) | value if isinstance(value, dict) else value
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise StartupError(describe(error.errors())) from None


def load_file_settings(file: Path | None, has_had_workflows: bool = False) -> Settings:
    """Loads the file's settings, except those that only a running daemon reads.

    With `has_had_workflows`, a file without `workflows` is an error: a file that is being rewritten
    is briefly empty, and that must not remove the policy.
    """
    given = _from_file(file) if file else {}
    if has_had_workflows and given.get("workflows") is None:
        raise StartupError(f"{file}: it has no workflows; to end the policy, write `workflows: []`")
    return Settings.model_validate(
        _checked_file(file, given, without=DaemonOnlySettings.model_fields)
    )


def load_database(file: Path | None, environment: Mapping[str, str], flag: str | None) -> str:
    given = flag or environment.get(f"{_PREFIX}DATABASE")
    return given or load_file_settings(file).database.get_secret_value()


def _checked_file(
    file: Path | None, given: dict[str, Any], without: Container[str] = ()
) -> dict[str, Any]:
    values = {key: value for key, value in given.items() if key not in without}
    return _checked(values, lambda problem: f"{file}: {problem}")


def _checked(values: dict[str, Any], locate: Callable[[str], str]) -> dict[str, Any]:
    """Validates one source. A section may lack a required key, as another source may supply it."""
    try:
        checked = Settings.model_validate(values)
    except ValidationError as error:
        if problems := [e for e in error.errors() if (e["type"], len(e["loc"])) != ("missing", 2)]:
            raise StartupError(locate(describe(problems))) from None
        return values
    return values | {"workflows": checked.workflows} if "workflows" in values else values


def _renamed(key: str, name: str) -> Callable[[str], str]:
    return lambda problem: name + problem.removeprefix(key)


def _from_file(file: Path) -> dict[str, Any]:
    try:
        given = read_document(file)
    except BadDocument as error:
        raise StartupError(str(error)) from None
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise StartupError(f"{file}: the settings must be lines of 'key: value'")
    values: dict[str, Any] = {}
    for written, value in given.items():
        key = str(written).lower().replace("-", "_")
        if key in values:
            raise StartupError(f"{file}: the key {key!r} is given twice")
        values[key if key in Settings.model_fields else written] = value
    return values


def _from_environment(environment: Mapping[str, str]) -> list[tuple[str, tuple[str, ...], str]]:
    paths, given = _paths(), []
    for name, value in environment.items():
        key = name.removeprefix(_PREFIX).lower()
        if not name.startswith(_PREFIX) or not value or key in _CLIENT_VARIABLES:
            continue
        if key in paths:
            given.append((_PREFIX + key.upper(), paths[key], value))
        # Not an error: Kubernetes sets variables such as OTELQUORUM_PORT for a Service.
        elif hint := nearest(key, paths, at_least=0.7):
            log.warning("%s is not a setting; the nearest is %s", name, _PREFIX + hint.upper())
    return given
