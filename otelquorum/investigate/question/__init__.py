"""Parses a question, and maps a request for data to a tool."""
