"""The HTTP API: its routes, request and response models, and authentication."""
