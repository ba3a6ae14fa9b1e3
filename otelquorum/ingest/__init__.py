"""Turns each OTLP export into facts, policy observations and graph input, and commits them."""
