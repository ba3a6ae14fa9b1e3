"""Validated value types that several settings share: addresses, URLs, secrets and paths."""

import os
import re
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PlainValidator, SecretStr

from otelquorum.common.models import check_text, scalar_as_text

_MAX_PATH_LENGTH = 4096
_ADDRESS = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+)):([0-9]{1,5})")


class Address(NamedTuple):
    """A host and port to listen on."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(given: object) -> Address:
    found = _ADDRESS.fullmatch(str(given).strip().lower())
    if not found or int(found[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:4317 or [::1]:4317")
    return Address(found[1] or found[2], int(found[3]))


def _header_safe(given: str) -> str:
    if not re.fullmatch("[!-~]+", given.strip()):
        raise ValueError("must be printable ASCII with no spaces")
    return given.strip()


def _url(given: str) -> str:
    try:
        parts = urlsplit(_header_safe(given))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be a URL that starts with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password")
    return parts.geturl()


def _expanded(path: Path) -> Path:
    check_text(str(path), _MAX_PATH_LENGTH)
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises for an unknown user


def _existing(path: Path) -> Path:
    # The error omits the path, because people sometimes paste a private key in its place.
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read that file: {str(error.strerror).lower()}") from None
    return path


Listener = Annotated[Address, PlainValidator(_address)]
HeaderText = Annotated[str, BeforeValidator(scalar_as_text), AfterValidator(_header_safe)]
Secret = Annotated[SecretStr, BeforeValidator(scalar_as_text)]
HeaderSecret = Annotated[
    Secret, AfterValidator(lambda secret: SecretStr(_header_safe(secret.get_secret_value())))
]
Url = Annotated[str, AfterValidator(_url)]
SecretUrl = Annotated[
    SecretStr, AfterValidator(lambda url: SecretStr(_url(url.get_secret_value())))
]
LocalPath = Annotated[Path, AfterValidator(_expanded)]
File = Annotated[LocalPath, AfterValidator(_existing)]
