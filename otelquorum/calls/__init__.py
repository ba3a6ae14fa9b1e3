"""Reads what an agent's span says: its result, its messages and how it stopped.

Content stays in this package's memory. Only outcomes and digests leave it.
"""
