"""The daemon's engine over files and captured spans, with no daemon."""
