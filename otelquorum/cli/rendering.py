"""The classes that print tables and coloured text: rich's, or plain ones where it is absent.

rich brings four packages, so the `otelquorum-sdk` distribution does without it.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING or find_spec("rich"):
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table
    from rich.text import Text
else:
    from otelquorum.cli.plain_rendering import Console, Padding, Table, Text

__all__ = ["Console", "Padding", "Table", "Text"]
