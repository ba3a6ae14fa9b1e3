"""Fingerprints, with which a request says what its sender saw, as with HTTP's ETag and If-Match."""

import hashlib

import msgspec


def fingerprint(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:16]
