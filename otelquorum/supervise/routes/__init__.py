"""The supervisor's HTTP routes."""
