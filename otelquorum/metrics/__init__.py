"""Each metric, declared once."""
