"""The error that the lab reports to its user."""


class LabError(Exception):
    """The lab cannot run. The message says why."""
