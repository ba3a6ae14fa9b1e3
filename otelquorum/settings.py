"""The daemon's settings. A flag beats the environment, which beats the file."""

import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    ValidationError,
)

from otelquorum.documents import BadDocument, read_document
from otelquorum.graph.series import KINDS
from otelquorum.policy.model import Policy, Workflows
from otelquorum.quorum.fields import Document, Duration, Text, describe, nearest
from otelquorum.quorum.settling import Patience
from otelquorum.quorum.states import Tolerances
from otelquorum.refusals import CannotStart

log = logging.getLogger(__name__)

_PREFIX = "OTELQUORUM_"
_READ_ELSEWHERE = ("url", "config")
_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(given: object) -> Address:
    found = _ADDRESS.fullmatch(str(given).strip().lower())
    if not found or int(found[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:4317 or [::1]:4317")
    return Address(found[1] or found[2], int(found[3]))


def _header_safe(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if not re.fullmatch("[!-~]+", text):
        raise ValueError("must be printable ASCII with no spaces")
    return SecretStr(text)


def _node_id(given: str) -> str:
    kind, _, name = (part.strip() for part in given.partition(":"))
    if kind.lower() not in KINDS or not name:
        raise ValueError(f"must be KIND:NAME, where the kind is one of {', '.join(KINDS)}")
    return f"{kind.lower()}:{name}"


class DeclaredEdge(Document):
    source: Annotated[Text, AfterValidator(_node_id)]
    target: Annotated[Text, AfterValidator(_node_id)]


class GraphSettings(Document):
    edges: list[DeclaredEdge] = Field(default_factory=list)


class Settings(Document):
    database: SecretStr = SecretStr("sqlite:///otelquorum.db")
    grpc: Annotated[Address, PlainValidator(_address)] = Address("127.0.0.1", 4317)
    http: Annotated[Address, PlainValidator(_address)] = Address("127.0.0.1", 4318)
    token: Annotated[SecretStr, AfterValidator(_header_safe)] | None = None
    settle: Duration = Patience().settle
    max_hold: Duration = Patience().max_hold
    clock_tolerance: Duration = Tolerances().clock_tolerance
    max_clock_ahead: Duration = Tolerances().max_clock_ahead
    max_pause: Duration = Tolerances().max_pause
    workflows: Workflows = Field(default_factory=list)
    graph: GraphSettings = GraphSettings()
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: str(v).lower())
    ] = "info"

    @property
    def policy(self) -> Policy:
        return Policy(workflows=self.workflows)

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self.clock_tolerance, self.max_clock_ahead, self.max_pause)


def load_settings(
    file: Path | None, environment: Mapping[str, str], flags: Mapping[str, str | None]
) -> Settings:
    """Each source is checked alone, so that an error names the source that holds it."""
    values: dict[str, Any] = {}
    if file:
        values |= _checked(_from_file(file), lambda problem: f"{file}: {problem}")
    for key, value in _from_environment(environment).items():
        values |= _checked({key: value}, _renamed(key, _PREFIX + key.upper()))
    for key, flag in flags.items():
        if flag is not None:
            values |= _checked({key: flag}, _renamed(key, f"--{key}"))
    return Settings.model_validate(values)


def _checked(values: dict[str, Any], locate: Callable[[str], str]) -> dict[str, Any]:
    try:
        checked = Settings.model_validate(values)
    except ValidationError as error:
        raise CannotStart(locate(describe(error.errors()))) from None
    return values | {"workflows": checked.workflows} if "workflows" in values else values


def _renamed(key: str, name: str) -> Callable[[str], str]:
    return lambda problem: name + problem.removeprefix(key)


def _from_file(file: Path) -> dict[str, Any]:
    try:
        given = read_document(file)
    except BadDocument as error:
        raise CannotStart(str(error)) from None
    if given is None:
        return {}
    if not isinstance(given, dict):
        raise CannotStart(f"{file}: the settings must be lines of 'key: value'")
    values: dict[str, Any] = {}
    for written, value in given.items():
        key = str(written).lower().replace("-", "_")
        if key in values:
            raise CannotStart(f"{file}: the key {key!r} is given twice")
        values[key if key in Settings.model_fields else written] = value
    return values


def _from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    values = {}
    for name, value in environment.items():
        key = name.removeprefix(_PREFIX).lower()
        if not name.startswith(_PREFIX) or not value or key in _READ_ELSEWHERE:
            continue
        if key in Settings.model_fields:
            values[key] = value
        # Not an error: Kubernetes sets variables such as OTELQUORUM_PORT for a Service.
        elif hint := nearest(key, Settings.model_fields, at_least=0.7):
            log.warning("%s is not a setting; the nearest is %s", name, _PREFIX + hint.upper())
    return values
