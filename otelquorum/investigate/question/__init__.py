"""Reads a question, and routes a plain one to a tool."""
