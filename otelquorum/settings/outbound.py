"""Settings for the servers that the daemon sends metrics and notifications to."""

import base64
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, SecretStr, field_validator
from pydantic_core.core_schema import ValidationInfo

from otelquorum.common.models import Duration, StrictModel, Word
from otelquorum.common.times import MILLISECOND, MINUTE, SECOND
from otelquorum.settings.values import File, HeaderSecret, HeaderText, Secret, SecretUrl, Url

_MIN_KEY_BYTES = 24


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


class OutboundSettings(StrictModel):
    """The top-level keys for remote write and notifications."""

    public_url: Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))] | None = None
    remote_write: RemoteWrite | None = None
    webhook: Webhook | None = None
