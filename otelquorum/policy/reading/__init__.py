"""Turns arriving spans into the policy's observations. Span content never leaves this package."""
