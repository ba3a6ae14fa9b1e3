"""The error for a problem in the hook itself, as opposed to a check that failed."""


class HookError(Exception):
    """The hook cannot do its job. The message is for the user, and names the cause."""
