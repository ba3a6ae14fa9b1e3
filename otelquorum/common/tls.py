"""Builds TLS contexts from PEM files, for the listeners and for every client."""

import ssl
from pathlib import Path

_File = str | Path | None


class BadTls(Exception):
    """A certificate or key file cannot be loaded."""


def for_client(ca: _File, certificate: _File, key: _File) -> ssl.SSLContext:
    return _context(ssl.Purpose.SERVER_AUTH, ca, certificate, key)


def for_server(client_ca: _File, certificate: _File, key: _File) -> ssl.SSLContext:
    context = _context(ssl.Purpose.CLIENT_AUTH, client_ca, certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE
    return context


def _context(purpose: ssl.Purpose, ca: _File, certificate: _File, key: _File) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        if certificate:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, key, password=lambda: b"")
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror
        raise BadTls(
            f"the files must be PEM, and the key unencrypted and that of the certificate ({cause})"
        ) from None
    return context
