"""Makes untrusted text from spans and files safe to print."""


def plain(text: object) -> str:
    """Escapes control characters and line breaks, which could otherwise control a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
