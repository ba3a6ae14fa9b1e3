"""Masks credentials in a check's command and output, which go to the model's provider.

`without_secrets` is for names. It would also remove what a test failure needs to show, such as an
e-mail address, or everything after a query string.
"""

import os
import re

from otelquorum.common.redaction import API_KEY

_MASK = "{secret}"
_NAME = r"(?:secret|token|passw(?:or)?d|credentials?|(?:api|access|private|secret)[_-]?key)"
_VARIABLE = re.compile(rf"(?i)(?:{_NAME}|_key|_pass|_pwd|_pat)(?:_|$)")
_SHORTEST_VALUE = 8  # shorter ones, such as `true`, are also ordinary words
_SECRETS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)", _MASK),
        (r"(://[^\s/:@]*:)[^\s/]+@", rf"\1{_MASK}@"),
        (r"\b(Bearer|Basic) (?![A-Za-z][a-z]+\b)[\w.~+/=-]{8,}", rf"\1 {_MASK}"),
        # As in a shell or a query, but not `token=read_token()` in a traceback.
        (rf"""(?i)({_NAME}=["']?)(?![\w.]+[(\[])[^\s"'&;,()]{{6,}}""", rf"\1{_MASK}"),
        (rf"(?x)(?<![A-Za-z0-9])(?:{API_KEY})", _MASK),
    )
]


def masked(text: str) -> str:
    """Masks the values of secret environment variables, and text that has a credential's form."""
    values = (value.strip() for name, value in os.environ.items() if _VARIABLE.search(name))
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST_VALUE:
            text = text.replace(value, _MASK)
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text
