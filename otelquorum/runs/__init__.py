"""Stores facts and judges their runs in one transaction, and handles deadlines and settling."""
