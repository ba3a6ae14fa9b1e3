"""Makes text from an agent or a command safe to store and to quote."""


def storable(text: str, longest: int) -> str:
    """Truncates text, and replaces the characters that a database would reject."""
    text = text if len(text) <= longest else f"{text[: longest - 1]}…"
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def quoted(output: str) -> str:
    """Prefixes each line with `>`, so that none can be mistaken for the supervisor's own words."""
    return "\n".join(f"> {line}" for line in output.splitlines())
