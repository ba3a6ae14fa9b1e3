"""Where the daemon sends metrics and verdicts."""

import base64
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, SecretStr, field_validator
from pydantic_core.core_schema import ValidationInfo

from otelquorum.common.models import Duration, StrictModel, Word
from otelquorum.common.times import MILLISECOND, MINUTE, SECOND
from otelquorum.settings.values import File, HeaderSecret, HeaderText, Secret, SecretUrl, Url

_SHORTEST_KEY = 24


def _often_enough(interval: int) -> int:
    if not 100 * MILLISECOND <= interval <= 2 * MINUTE:
        raise ValueError("must be from 100ms to 2m: a query sees a sample for only 5 minutes")
    return interval


def signing_key(secret: SecretStr) -> bytes:
    """As the libraries of Standard Webhooks read it: base64, with `whsec_` before it or not."""
    text = secret.get_secret_value().strip().removeprefix("whsec_").rstrip("=")
    with suppress(ValueError):
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        if len(key) >= _SHORTEST_KEY:
            return key
    raise ValueError(
        f"must be the base64 of {_SHORTEST_KEY} bytes or more, as `openssl rand -base64 32` gives"
    )


def _signs(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


class Target(StrictModel):
    """Another server. The URL is kept secret because some hold a key."""

    url: SecretUrl
    username: Word | None = None
    password: Secret | None = None
    token: HeaderSecret | None = None
    ca_file: File | None = None
    cert_file: File | None = None
    key_file: File | None = None

    @field_validator("token")
    @classmethod
    def _one_way_in(cls, token: SecretStr | None, given: ValidationInfo) -> SecretStr | None:
        if token and (given.data.get("username") or given.data.get("password")):
            raise ValueError("give a token, or a username and password, not both")
        return token


class RemoteWrite(Target):
    tenant: HeaderText | None = None
    interval: Annotated[Duration, AfterValidator(_often_enough)] = 15 * SECOND
    job: Word = "otelquorum"
    instance: Word | None = None


class Webhook(Target):
    secret: Annotated[Secret, AfterValidator(_signs)]


class OutboundSettings(StrictModel):
    public_url: Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    remote_write: RemoteWrite | None = None
    webhook: Webhook | None = None
