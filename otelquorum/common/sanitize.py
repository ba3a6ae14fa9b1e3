"""Text from spans and files, made safe to show."""


def plain(text: object) -> str:
    """Spells out escape sequences and line breaks, which could steer a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
