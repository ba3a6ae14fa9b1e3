"""Redacts credentials, personal data and generated ids from names, by pattern matching.

The stored key of a fan-out item depends on `without_secrets`, so the SDK and the daemon must agree
on it.
"""

import re
from collections.abc import Callable

UNNAMED = "(unnamed)"

API_KEY = r"""
    eyJ[\w-]{8,}(?:\.[\w-]*)*  # a JWT
    | [spr]k[-_](?:(?:live|test|proj|ant|svcacct)[-_][\w-]{8,} | [\w-]{0,20}[A-Za-z0-9]{16}[\w-]*)
    | (?:gh[pousr]|hf|gsk|npm|whsec)_[A-Za-z0-9+=]{16,} | (?:xai|pplx)-[A-Za-z0-9]{16,}
    | (?:github_pat_|glpat-|xox[a-z]-|xapp-|ya29\.|AIza)[\w-]{8,} | A[KS]IA[A-Z0-9]{16}
    | SG\.[\w-]{16,}\.[\w-]*
"""
_SECRET_KEY = (
    "password|passwd|pwd|secret|token|key|signature|sig|credential|authorization|sess(?:ion)?_?id"
)
_WEBHOOK = r"hooks\.slack\.com/\w+/|discord(?:app)?\.com/api/webhooks/|webhook\.office\.com/"
# Whoever knows the first label of such a host can call it.
_SECRET_HOST = r"m\.pipedream|ngrok(?:-free)?|trycloudflare|lambda-url|requestcatcher"

# Order matters: a URL's password looks like the start of an e-mail address.
_SECRETS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Userinfo: with an unescaped password, plain, cut short, and with no scheme.
        (
            r"://(?:[^\s/:@\[]*:(?!\d*(?:[/?#]|$))\S*@|[^\s/?#]*@|[^\s/:\[]+:(?!\d*$)[^\s/]+$)",
            "://",
        ),
        (r"(?<![^\s/])[\w.-]+:[^\s/]+@(?=tcp\(|[\w.-]+:\d{2,5}\b)", ""),
        (r"(?s)(://[^\s?#]*)[?#].*", r"\1"),
        (r"(?s)(?<=\S)[?#][\w.%\[\]-]+=.*", ""),
        (r"(?is)(?<=\S)%(?:25)?3F[\w.%-]+?(?:=|%(?:25)?3D).*", ""),  # a percent-encoded query
        (rf"({_WEBHOOK}|api\.telegram\.org/bot)\S+", r"\1{secret}"),
        (rf"(?<![\w-])[\w-]+(?=\.(?:{_SECRET_HOST})\.)", "{secret}"),
        (r"(?i:(bearer)[ +]+[\w.~+/=-]{6,})", r"\1 {secret}"),
        (r"(Basic) (?![A-Za-z][a-z]+\b)[A-Za-z0-9+/]{8,}=*", r"\1 {secret}"),
        (rf"""(?i)({_SECRET_KEY})(=|["']?: +|":)(?:"[^"]*"|'[^']*'|[^\s;&]+)""", r"\1\2{secret}"),
        (rf"(?x)(?<![A-Za-z0-9])(?:{API_KEY})", "{secret}"),
        # Neither `git@host` nor `logo@2x.png` is a person.
        (
            r"(?<![\w.+'%-])(?!git@)[\w.+'%-]+(?:@|%40)(?!\dx\.)(?:[\w-]+\.)+[^\W\d_]{2,}",
            "{email}",
        ),
    )
]
# Every pattern above needs one of these, and most keys have none.
_MAY_HOLD_A_SECRET = re.compile(
    rf"(?x)[@%=?\#\s+\"] | ://[^/]*: | {API_KEY} | {_WEBHOOK} | telegram | {_SECRET_HOST}"
).search

_HOME = re.compile(r"(?:\b[A-Za-z]:)?[/\\]+(?:home|Users)[/\\]+[^/\\]+(?=[/\\])")
_ID = re.compile(
    r"""(?ix)
    [0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}
    | [0-9a-f]{16,} | (?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{12,}(?![a-z0-9])
    | \+\d(?:[ .-]?\d){7,} | (?<!\d)(?:\d{3}-\d{2,3}|\d{4}(?:[ -]\d{4}){2})[ -]\d{4}(?!\d)
    | (?<!\d)(?!(?:20)?[23]\d[01]\d[0-3]\d(?!\d))\d{6,}  # a date is a version, as of a model
    """
)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = re.compile(r"(?i)(?=.*[aeiouy])(?!.*[^aeiouy]{5})[a-z]{3,}")

_LONGEST_TITLE = 7  # words
# A second line, three words and a full stop, or the punctuation of a script that has no spaces.
_SENTENCE = re.compile(r"\n| .+ .+[.?!]$|[\u3001\u3002\uff01\uff0c\uff1f]")
_JOINING_WORDS = frozenset(
    "a about an and at by for from in is my of on that the this to what with your".split()  # noqa: SIM905
)
_ROLES = frozenset({"agent", "assistant", "bot", "tool", "workflow"})


def without_secrets(text: str) -> str:
    """Returns `text` without credentials, query strings, URL fragments or e-mail addresses."""
    if _MAY_HOLD_A_SECRET(text):
        for pattern, replacement in _SECRETS:
            text = pattern.sub(replacement, text)
    return text


def without_home(path: str) -> str:
    """Replaces a user's home directory in a path with `~`."""
    return _HOME.sub("/~", path)


def without_ids(text: str) -> str:
    """Replaces UUIDs, long numbers and other generated ids with `{id}`."""
    text = _LONG_RUN.sub(lambda run: "{id}" if _is_random(run[0]) else run[0], text)
    return _ID.sub("{id}", text)


def _is_random(run: str) -> bool:
    """Returns whether alphanumeric text looks generated, unlike `GetS3BucketPolicyV2`."""
    pieces = _PIECE.findall(run)
    in_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    return sum(map(str.isdigit, pieces)) >= 4 or (len(pieces) >= 5 and in_words < len(run) / 2)


def is_prose(text: str) -> bool:
    """Returns whether text is a prompt or task description, not a title like `Head of Research`."""
    words = text.split()
    if len(words) > _LONGEST_TITLE or _SENTENCE.search(text.strip()):
        return True
    if len(words) < 4 or not _ROLES.isdisjoint((words[0].lower(), words[-1].lower())):
        return False
    is_title = not any(word.islower() for word in words if word not in _JOINING_WORDS)
    return not is_title and (len(words) > 4 or not _JOINING_WORDS.isdisjoint(words))


def redact_until_stable(redact: Callable[[str], str], text: str, longest: int) -> str:
    """Redacts and truncates until the text is stable, as each step can expose more for the
    other."""
    for _ in range(10):
        text, before = redact(text)[:longest], text
        if text == before:
            return text
    return UNNAMED
