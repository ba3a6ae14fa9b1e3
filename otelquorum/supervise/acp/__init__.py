"""Talks to agents over the Agent Client Protocol."""
