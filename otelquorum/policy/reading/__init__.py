"""Reads spans for the policy, as they arrive. Content never leaves this package."""
