"""Settings for the listeners, TLS, and the tokens that callers present."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from otelquorum.common.auth import EVERY_SCOPE, Keyring, Scope
from otelquorum.common.errors import StartupError
from otelquorum.common.models import StrictModel, Word
from otelquorum.settings.values import Address, File, HeaderSecret, Listener


def _as_word_list(given: object) -> object:
    words = given.replace(",", " ").split() if isinstance(given, str) else given
    return [str(word).lower() for word in words] if isinstance(words, list) else words


Scopes = Annotated[list[Scope], BeforeValidator(_as_word_list)]


class Token(StrictModel):
    """A named bearer token and its scopes."""

    name: Word
    token: HeaderSecret | None = None
    token_file: File | None = None
    scopes: Annotated[Scopes, Field(min_length=1)]

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.token is None) == (self.token_file is None):
            raise ValueError("give exactly one of token and token_file")
        return self

    def secret(self) -> str:
        try:
            given = self.token_file.read_text("utf-8-sig") if self.token_file else self.token
            return TypeAdapter(HeaderSecret).validate_python(given).get_secret_value()
        except (ValidationError, UnicodeError):
            raise StartupError(
                f"the file of the token {self.name!r} must hold one word of printable ASCII"
            ) from None


class Tls(StrictModel):
    """The listeners' certificate. With `client_ca_file`, clients must present one too."""

    cert_file: File
    key_file: File
    client_ca_file: File | None = None
    client_scopes: Scopes | None = None


class AccessSettings(StrictModel):
    """The top-level keys for listeners and authentication."""

    grpc: Listener = Address("127.0.0.1", 4317)
    http: Listener = Address("127.0.0.1", 4318)
    token: HeaderSecret | None = None
    ingest_token: HeaderSecret | None = None
    read_token: HeaderSecret | None = None
    investigate_token: HeaderSecret | None = None
    operate_token: HeaderSecret | None = None
    tokens: list[Token] = Field(default_factory=list)
    tls: Tls | None = None

    def keyring(self) -> Keyring:
        tokens = [*self._shorthand_tokens(), *self.tokens]
        keyring = Keyring(self._certificate_scopes(has_tokens=bool(tokens)))
        names: dict[str, str] = {}
        for token in tokens:
            if (secret := token.secret()) in names:
                raise StartupError(
                    f"the tokens {names[secret]!r} and {token.name!r} have the same secret"
                )
            names[secret] = token.name
            keyring.add(token.name, secret, token.scopes)
        return keyring

    def _shorthand_tokens(self) -> Iterator[Token]:
        """Yields the tokens that the shorthand keys define, such as `token` and `ingest_token`."""
        if self.token:
            yield Token(name="admin", token=self.token, scopes=list(EVERY_SCOPE))
        for scope in EVERY_SCOPE:
            if secret := getattr(self, f"{scope}_token"):
                yield Token(name=scope, token=secret, scopes=[scope])

    def _certificate_scopes(self, has_tokens: bool) -> list[Scope] | None:
        if not self.tls or not self.tls.client_ca_file:
            return None
        if self.tls.client_scopes is not None:
            return self.tls.client_scopes
        return [] if has_tokens else ["ingest", "read"]
