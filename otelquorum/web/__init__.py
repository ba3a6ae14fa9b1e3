"""The web UI: static files that get all their data from the API."""
