"""Reads a manifest file. It is validated locally, so that an error can name the file."""

import json
from typing import Any, BinaryIO

from otelquorum.cli.terminal import Failure
from otelquorum.common.yaml_loader import BadDocument, parse_document
from otelquorum.quorum.manifest import InvalidManifest, validate_manifest


def read_manifest(file: BinaryIO) -> Any:
    try:
        return json.loads(validate_manifest(parse_document(file)).text)
    except BadDocument as error:
        raise Failure(str(error)) from None
    except InvalidManifest as error:
        raise Failure(f"{file.name}: {error}") from None
