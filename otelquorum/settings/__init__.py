"""The daemon's settings. Flags override environment variables, which override the file."""

from otelquorum.settings.model import Settings
from otelquorum.settings.sources import load_database, load_file_settings, load_settings

__all__ = ["Settings", "load_database", "load_file_settings", "load_settings"]
