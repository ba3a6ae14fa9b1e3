"""Builds the dependency graph: names nodes, joins spans into edges, and stores them."""
