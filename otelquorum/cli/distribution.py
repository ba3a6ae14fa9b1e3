"""Says what to install when a command needs something that `otelquorum-sdk` leaves out."""

from importlib.util import find_spec

_FULL = (
    "this command is not part of otelquorum-sdk, which has only the client. Install the full "
    "otelquorum distribution, here or in another environment: `pip install .` in a clone of its "
    "repository, or `pip install git+URL`"
)
_MCP = "this command needs the MCP package, which otelquorum-sdk leaves out: `pip install mcp`"


def install_advice(error: ModuleNotFoundError) -> str | None:
    """Returns None in the full distribution, where a missing module has some other cause."""
    if find_spec("otelquorum.server"):
        return None
    return _MCP if error.name == "mcp" else _FULL
