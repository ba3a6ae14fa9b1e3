"""The lab's one error."""


class LabError(Exception):
    """The lab cannot run. The message says why."""
