"""Settings for the servers that the daemon sends metrics and notifications to."""

import base64
import os
from contextlib import suppress
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_core.core_schema import ValidationInfo

from otelquorum.common.models import Duration, KeyProblem, StrictModel, Word
from otelquorum.common.times import MILLISECOND, MINUTE, SECOND
from otelquorum.runs.config import Route
from otelquorum.settings.values import File, HeaderSecret, HeaderText, Secret, SecretUrl, Url
from otelquorum.store.rows import WEBHOOK

_MIN_KEY_BYTES = 24
_SHORTHAND_NAME = "default"
_OneOrMore = Annotated[
    list[Word],
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    Field(min_length=1),
]


def _check_group_wait(wait: int) -> int:
    if wait > MINUTE:  # six waits must stay under the ten minutes of the backlog alert
        raise ValueError("must be at most 1m")
    return wait


def _check_interval(interval: int) -> int:
    if not 100 * MILLISECOND <= interval <= 2 * MINUTE:
        raise ValueError("must be from 100ms to 2m: a query sees a sample for only 5 minutes")
    return interval


def signing_key(secret: SecretStr) -> bytes:
    """Decodes a webhook secret as Standard Webhooks does: base64, with an optional `whsec_`."""
    text = secret.get_secret_value().strip().removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if len(key) >= _MIN_KEY_BYTES:
            return key
    raise ValueError(
        f"must be the base64 of {_MIN_KEY_BYTES} bytes or more, as `openssl rand -base64 32` gives"
    )


def _check_signing_key(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


class Target(StrictModel):
    """The URL and credentials of another server. The URL is a secret, as some contain a key."""

    url: SecretUrl
    username: Word | None = None
    password: Secret | None = None
    token: HeaderSecret | None = None
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None

    @field_validator("token")
    @classmethod
    def _check_single_credential(
        cls, token: SecretStr | None, given: ValidationInfo
    ) -> SecretStr | None:
        if token and (given.data.get("username") or given.data.get("password")):
            raise ValueError("give a token, or a username and password, not both")
        return token


class RemoteWrite(Target):
    """The `remote_write` section."""

    tenant: HeaderText | None = None
    interval: Annotated[Duration, AfterValidator(_check_interval)] = 15 * SECOND
    job: Word = "otelquorum"
    instance: Word | None = None


class Webhook(Target):
    """The `webhook` section."""

    secret: Annotated[Secret, AfterValidator(_check_signing_key)]


class Destination(StrictModel):
    """An entry of `notify`: a service that people read, and the runs that it hears of."""

    name: Word
    url: Secret | None = None  # in Apprise's form
    url_file: File | None = None
    url_env: Word | None = None
    labels: dict[Word, _OneOrMore] = Field(default_factory=dict)
    send_resolved: bool = True
    group_wait: Annotated[Duration, AfterValidator(_check_group_wait)] = 10 * SECOND

    @model_validator(mode="after")
    def _has_one_url(self) -> Self:
        if [self.url, self.url_file, self.url_env].count(None) != 2:
            raise ValueError("give exactly one of url, url_file and url_env")
        if self.url_env and not os.environ.get(self.url_env):
            # The value is not quoted, in case it is the URL itself.
            raise KeyProblem("url_env", "must name an environment variable that is set")
        return self

    def secret_url(self) -> str:
        if self.url_env:
            return os.environ[self.url_env].strip()
        if self.url_file:
            return self.url_file.read_text("utf-8-sig", "replace").strip()
        return self.url.get_secret_value().strip() if self.url else ""


class OutboundSettings(StrictModel):
    """The top-level keys for remote write and notifications."""

    public_url: Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    remote_write: RemoteWrite | None = None
    webhook: Webhook | None = None
    notify: Annotated[list[Destination], Field(max_length=100)] = Field(default_factory=list)
    notify_url: Secret | None = None  # shorthand for a destination that hears of every run

    @model_validator(mode="after")
    def _destinations_are_distinct(self) -> Self:
        names = [_SHORTHAND_NAME] if self.notify_url else []
        for index, destination in enumerate(self.notify):
            if destination.name in names:
                raise KeyProblem(f"notify[{index}].name", f"{destination.name!r} is taken")
            names.append(destination.name)
        return self

    @property
    def destinations(self) -> list[Destination]:
        if self.notify_url:
            return [Destination(name=_SHORTHAND_NAME, url=self.notify_url), *self.notify]
        return self.notify

    @property
    def routes(self) -> tuple[Route, ...]:
        routes = [Route(WEBHOOK)] if self.webhook else []
        for each in self.destinations:
            labels = tuple((name, tuple(values)) for name, values in each.labels.items())
            routes.append(Route(each.name, labels, each.send_resolved))
        return tuple(routes)
