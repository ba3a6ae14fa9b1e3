"""Spans to facts."""
