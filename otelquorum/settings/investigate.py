"""Settings for the investigator: the backends that it may query, and its language model."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, field_validator

from otelquorum.common.models import Duration, StrictModel, Word
from otelquorum.common.times import MILLISECOND, MINUTE, SECOND
from otelquorum.settings.outbound import Target
from otelquorum.settings.values import HeaderSecret, HeaderText, LocalPath, Url


def _check_folder(path: Path) -> Path:
    if not os.path.isdir(path):  # noqa: PTH112 - pathlib's raises for a name that is too long
        raise ValueError("must be a folder")
    return path


def _check_timeout(timeout: int) -> int:
    if not 100 * MILLISECOND <= timeout <= 2 * MINUTE:
        raise ValueError("must be from 100ms to 2m")
    return timeout


_Label = Annotated[str, Field(pattern="^[a-zA-Z_][a-zA-Z0-9_]*$")]
_Timeout = Annotated[Duration, AfterValidator(_check_timeout)]


class Backend(Target):
    """An observability backend that the investigator may query."""

    tenant: HeaderText | None = None
    timeout: _Timeout = 10 * SECOND
    datasource: Word | None = None  # its uid in Grafana, for links

    @field_validator("url")
    @classmethod
    def _check_base_url(cls, url: SecretStr) -> SecretStr:
        if {"?", "#"} & set(url.get_secret_value()):
            raise ValueError("must have no ? or #: it is shown in links, and paths are added to it")
        return SecretStr(url.get_secret_value().rstrip("/"))


class Loki(Backend):
    """A Loki server, and the labels under which it stores service and log level."""

    service_label: _Label = "service_name"
    level_label: _Label = "detected_level"


class Mimir(Backend):
    """A Mimir or Prometheus server, and the label that names a service."""

    service_label: _Label = "job"


class Model(StrictModel):
    """The language model that the investigator may consult."""

    name: Word
    url: Url | None = None  # of an OpenAI-compatible server
    token: HeaderSecret | None = None
    max_calls: Annotated[int, Field(ge=1, le=50)] = 8
    timeout: _Timeout = 30 * SECOND


class Investigations(StrictModel):
    """Limits on the rate and concurrency of investigations."""

    per_hour: Annotated[int, Field(ge=0)] = 120
    at_once: Annotated[int, Field(ge=1, le=64)] = 4


class InvestigateSettings(StrictModel):
    """The top-level keys for the investigator."""

    loki: Loki | None = None
    tempo: Backend | None = None
    mimir: Mimir | None = None
    grafana: Backend | None = None
    runbooks: Annotated[LocalPath, AfterValidator(_check_folder)] | None = None
    model: Model | None = None
    investigations: Investigations = Investigations()
