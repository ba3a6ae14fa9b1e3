"""The hook's own error."""


class HookError(Exception):
    """The hook cannot do its job. The message is for the user, and names the cause."""
